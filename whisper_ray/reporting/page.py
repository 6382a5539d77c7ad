"""Writes `report.html`: one file, with no script, that loads nothing from anywhere."""

import io
import re
import unicodedata
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

from whisper_ray import audio
from whisper_ray.data import audit
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import ScheduleSpec
from whisper_ray.data.types import Example
from whisper_ray.errors import counted
from whisper_ray.locations import Location, locate
from whisper_ray.metrics import show_score
from whisper_ray.redaction import redact, without_secrets
from whisper_ray.reporting import skills, words
from whisper_ray.reporting.analysis import Analysis
from whisper_ray.reporting.chart import chart
from whisper_ray.reporting.terminal import duration
from whisper_ray.storage import OwnedFolder, RunFolder, read_json_lines
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.speech.windows import window_fill

Page = dict[str, Any]

RIVALS = {"bm25": "BM25", "fused": "fused"}
"""What a result may have beside its own scores, and the title of each."""
_WORST, _CONFUSIONS = 12, 8
_LONGEST_SOUND = 30 * audio.SAMPLE_RATE
_PHASES = {
    "train": "computing",
    "data_wait": "waiting for data",
    "eval": "evaluating",
    "checkpoint": "saving",
    "startup": "starting",
}


class ReportSpec(NamedTuple):
    model: str
    against: str | None
    metric: str | None
    with_audio: bool
    schedule: ScheduleSpec


def render(template: str, page: Page) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return templates.get_template(template).render(page, show=show_score)


def write_report(
    folder: OwnedFolder, name: str, make: Callable[[], Page], warn: Callable[[str], None]
) -> str | None:
    file = folder.path / name
    try:
        folder.write(name, render("report.html.j2", make()))
    except Exception as error:  # the model and its scores are safe, and matter more
        warn(f"{file} could not be written ({type(error).__name__}: {error}).")
        return None
    return str(file)


def without_audio(page: str) -> str:
    """Users' text is escaped, so each such tag is the template's."""
    return re.sub(r"<audio [^>]*></audio>", "", page)


def of_run(
    spec: ReportSpec,
    task: Task,
    corpora: dict[str, Index | None],
    folder: RunFolder,
    result: dict[str, Any],
    baseline: Location | None = None,
    audited: Sequence[audit.Finding] | None = None,
) -> Page:
    """`audited` is what the audit of the training corpus found, if that has been done."""
    rows, seconds = read_json_lines(folder.metrics), dict(result["seconds"])
    seconds["train"] -= seconds["data_wait"]
    page: Page = {
        "title": folder.path.name,
        "subtitle": f"{without_secrets(spec.model)}, tuned for "
        f"{counted(result['steps'], 'update')} on {counted(result['examples_seen'], 'example')}, "
        f"{result['examples_per_second']:.1f} a second.",
        "warnings": list(map(redact, result["warnings"])),
        "charts": list(filter(None, _charts(rows, str(spec.metric or task.metric)))),
        "phases": [
            {"name": name, "share": seconds[key] / seconds["total"], "time": duration(seconds[key])}
            for key, name in _PHASES.items()
        ],
        "corpora": _audits(task, corpora, spec, audited),
        "rivals": rivals_in(result),
        "skills": skills.rows_of(result.get("skills")),
    }
    if not (held_out := corpora["eval"]):
        return page
    after = Analysis(task, held_out, read_json_lines(folder.predictions), spec.metric)
    earlier = read_json_lines(baseline or folder.baseline)
    before = Analysis(task, held_out, earlier, spec.metric) if earlier else None
    sides = {"before": result["baseline"], "after": result["final"]}
    return page | _of_predictions(spec, after, before, sides)


def of_evaluation(
    spec: ReportSpec, ours: Analysis, rival: Analysis | None, result: dict[str, Any]
) -> Page:
    sides = {"the other": result["against"]["metrics"]} if rival else {}
    against = f", against {without_secrets(str(spec.against))}" * bool(rival)
    return {
        "title": without_secrets(spec.model),
        "subtitle": f"Scored on {ours.index.path.name}{against}.",
        "warnings": list(map(redact, result["warnings"])),
        "rivals": rivals_in(result),
        "corpora": _audits(ours.task, {"eval": ours.index}, spec),
        **_of_predictions(spec, ours, rival, sides | {"this model": result["metrics"]}),
    }


def rivals_in(result: dict[str, Any]) -> dict[str, dict[str, float]]:
    return {title: result[key] for key, title in RIVALS.items() if result.get(key)}


def _of_predictions(
    spec: ReportSpec, ours: Analysis, other: Analysis | None, sides: dict[str, Any]
) -> Page:
    intervals = [other.intervals if other else {}, ours.intervals][-len(sides) :]
    page = ours.summary() | {
        "examples": len(ours.rows),
        "sides": list(
            zip(sides, (scores or {} for scores in sides.values()), intervals, strict=True)
        ),
        "differences": ours.differences_from(other) if other else {},
        "worst": [_example(ours, at, spec.with_audio) for at in ours.worst(_WORST)],
    }
    if not ours.task.ranks_documents:
        page["confusions"] = words.confusions(ours.worded, _CONFUSIONS)
    return page


def _charts(rows: list[dict[str, Any]], metric: str) -> list[Any]:
    def series(key: str) -> list[tuple[int, float | None]]:
        return [(row["step"], row.get(key)) for row in rows]

    prefix = "sample_" if sum(f"sample_{metric}" in row for row in rows) > 1 else "eval_"
    return [
        chart("training loss", series("loss"), partial(show_score, "loss")),
        *(
            chart(f"held-out {name}", series(prefix + name), partial(show_score, name))
            for name in dict.fromkeys(("loss", metric))
        ),
        chart("learning rate", series("learning_rate"), "{:.1e}".format),
    ]


def _audits(
    task: Task,
    corpora: dict[str, Index | None],
    spec: ReportSpec,
    audited: Sequence[audit.Finding] | None = None,
) -> list[dict[str, Any]]:
    audits = []
    for split, index in corpora.items():
        if index:
            if split == "train":
                findings = audit.findings(index) if audited is None else audited
            else:
                findings = audit.findings(index, corpora.get("train"))
            is_packed = split == "train" and index.has("audio")
            audits.append(
                audit.figures(index)
                | {"split": split, "rows": len(index), "hours": index.hours}
                | {
                    "fill": window_fill(index, task.spec.speech, spec.schedule)
                    if is_packed
                    else None
                }
                | {"rejected": Counter(reject.reason for reject in index.rejects)}
                | {"findings": [redact(finding.describe(index)["message"]) for finding in findings]}
            )
    return audits


def _example(analysis: Analysis, at: int, with_sound: bool) -> dict[str, Any]:
    row = analysis.rows[at]
    shown = {
        "id": redact(str(row["id"])),
        "source": row.get("source"),
        "score": analysis.tallies[analysis.metric].score([at]),
    }
    if analysis.task.ranks_documents:
        return shown | {"stretches": [(False, row["target"], row["prediction"])]}
    shown |= {"stretches": words.stretches(*analysis.worded[at]), "fault": analysis.faults[at]}
    # The target's own, which a wrong first word must not turn round.
    kinds = Counter(map(unicodedata.bidirectional, row["target"]))
    shown["direction"] = "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"
    return shown | {"target": row["target"], "sound": with_sound and "audio" in row and as_mp3(row)}


def as_mp3(clip: Example) -> str | None:
    """In base 64. Every browser plays it. The driver's machine may not see the audio."""
    if clip["length"] > _LONGEST_SOUND and clip.get("at") is None:
        clip = clip | {"start": clip.get("start") or 0, "length": _LONGEST_SOUND}
    try:
        if not locate(clip["audio"]).exists():
            return None
        sound = load_sound(clip)[:_LONGEST_SOUND].clip(-1, 1)
    except (OSError, audio.UndecodableError):
        return None
    soundfile.write(file := io.BytesIO(), sound, audio.SAMPLE_RATE, format="MP3")
    return b64encode(file.getvalue()).decode()
