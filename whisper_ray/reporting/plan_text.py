"""A plan's report in words."""

from typing import Any

from whisper_ray.errors import counted
from whisper_ray.reporting.terminal import duration

Report = dict[str, Any]


def layout_line(report: Report) -> str:
    extras = [f"offload {report['offload']}"] * (report["offload"] != "none")
    extras += ["gradient checkpointing"] * report["gradient_checkpointing"]
    extras += ["CUDA graphs"] * report["settings"]["train.cuda_graphs"]
    extras += ["evaluation on the host"] * report["settings"]["eval.on_host"]
    extras += ["saves that pause training"] * (not report["settings"]["checkpoint.background"])
    how = ", ".join([report["precision"], f"ZeRO {report['zero_stage']}", *extras])
    return (
        f"{report['workers']} x {report['device']}, {how}; passes of up to "
        f"{counted(report['micro_batch_size'], 'row')}, about {report['accumulation']} an update"
    )


def needs_line(report: Report) -> str:
    sides = {"device": "on each GPU", "host": "of host RAM"}
    return " and ".join(
        f"{report[f'{side}_gib']:.1f} GiB {where}"
        + (f" (of {free:.1f})" if (free := report[f"{side}_available_gib"]) else "")
        for side, where in sides.items()
        if side == "host" or report["device"] == "cuda"
    )


def time_line(report: Report) -> str | None:
    if not (each := report["seconds_per_update"]):
        return None
    whole = f", so {duration(report['seconds'])} of training" if report["seconds"] else ""
    hint = " It has bf16, so train.precision=bf16 is faster." * report["bf16_is_faster"]
    return f"An estimate for this CPU: {each:,.{1 if each >= 1 else 3}f} s an update{whole}.{hint}"


def refusal(report: Report) -> str:
    options = report["remedies"] or ["A smaller model, or shorter rows."]
    return "\n".join(
        [
            f"This job does not fit {report['hardware']}.",
            f"The plan that comes nearest needs {needs_line(report)}.",
            "What would work:",
            *(f"  {remedy}" for remedy in options),
        ]
    )
