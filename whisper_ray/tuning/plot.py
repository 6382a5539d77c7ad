"""A sweep's learning curves, against examples seen."""

import io
import re
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from whisper_ray.tuning.ranking import settings_line

_NAMED = 20  # in the legend, best first
_LONGEST_LABEL = 80  # a wider legend would leave the curves no room


def plot_curves(result: dict[str, Any]) -> bytes:
    """As a PNG. The winner is drawn boldest, and a cross ends a trial that did not finish."""
    names = list(dict.fromkeys(("loss", result["metric"])))
    figure = Figure(figsize=(4 + 4.5 * len(names), 4.5), layout="constrained")
    panels = figure.subplots(1, len(names), squeeze=False)[0]
    trials = [trial for trial in result["trials"] if trial["curve"]]
    for panel, name in zip(panels, names, strict=True):
        for rank, trial in enumerate(trials):
            points = [(p["examples"], p[name]) for p in trial["curve"] if p.get(name) is not None]
            if not points:
                continue
            colour = colormaps["tab10" if len(trials) <= 10 else "tab20"](rank % _NAMED)
            panel.plot(
                *zip(*points, strict=True),
                marker="o",
                markersize=4,
                color=colour,
                linewidth=1.2 if rank else 3,
                label=_label(trial) if rank < _NAMED and name == names[-1] else None,
            )
            if trial["status"] != "finished":
                panel.plot(*points[-1], marker="x", markersize=9, color=colour)
        panel.set(xlabel="examples seen", title=f"validation {name}", xlim=(0, None))
        panel.grid(alpha=0.3)
    for text in figure.legend(loc="outside right upper", fontsize=8).get_texts():
        text.set_parse_math(False)  # a value may hold a dollar sign
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()


def _label(trial: dict[str, Any]) -> str:
    """Without the folders of its paths, which trials share."""
    settings = re.sub(r"(?<=[=\[ ])(?:/\S*/|train\.)|^train\.", "", settings_line(trial["config"]))
    return f"{trial['number']}: {settings}"[:_LONGEST_LABEL]
