"""A sweep's result as a table."""

from typing import Any

from whisper_ray.metrics import show_score


def settings_line(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={_shown(value)}" for key, value in settings.items()) or "as configured"


def _shown(value: Any) -> str:
    """As it would be written on the command line."""
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, dict):
        fields = ", ".join(f"{key}: {_shown(item)}" for key, item in value.items() if key != "path")
        return f"{{path: {value['path']}, {fields}}}" if fields else str(value["path"])
    return f"{value:g}" if isinstance(value, float) else str(value)


def rows(result: dict[str, Any]) -> list[dict[str, str]]:
    """In the order of `trials`, which is best first."""
    names = dict.fromkeys((result["metric"], "loss"))
    return [
        {
            "trial": str(trial["number"]),
            "status": "timed" if trial["kind"] == "speed" and trial["metrics"] else trial["status"],
            **{
                key.removeprefix("train."): _shown(trial["config"].get(key, ""))
                for key in result["space"]
            },
            "examples": f"{trial['examples_seen']:,}",
            **{
                n: show_score(n, trial["metrics"][n]) if n in trial["metrics"] else ""
                for n in names
            },
            "a second": f"{speed:.1f}" if (speed := trial["examples_per_second"]) else "",
        }
        for trial in result["trials"]
    ]


def table(result: dict[str, Any]) -> str:
    body = rows(result)
    lines = [list(body[0]), *(list(row.values()) for row in body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
