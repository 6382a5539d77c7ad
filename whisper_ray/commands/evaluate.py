"""The `evaluate` verb."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from whisper_ray.commands.preflight import inference_job, require_persistent
from whisper_ray.config import Config, load_config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.inference import running
from whisper_ray.job.inputs import load_held_out
from whisper_ray.job.specs import report_spec, task_of
from whisper_ray.job.weights import asked_blend, plain_weights
from whisper_ray.metrics import scores_of
from whisper_ray.reporting.analysis import Analysis
from whisper_ray.reporting.page import of_evaluation, write_report
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Scored
from whisper_ray.runs.progress import Progress
from whisper_ray.storage import OwnedFolder, RunFolder, json_lines, require_apart
from whisper_ray.storage.label_folder import PREPARED
from whisper_ray.tasks.base import Task

_ROWS, _RIVALS_ROWS = "evaluation.jsonl", "evaluation-against.jsonl"
_REPORT, _LOG = "evaluation.html", "evaluation.log"
_FILES = (_ROWS, _RIVALS_ROWS, _REPORT, _LOG)


@dataclass(frozen=True)
class _Outcome:
    task: Task
    index: Index
    scored: Scored
    rejected: int


def evaluate(config: Config, terminal: Terminal) -> dict[str, Any]:
    path = require_persistent(
        "output", config.output or tempfile.mkdtemp(prefix="whisper-ray-evaluate-")
    )
    output = OwnedFolder(path, "evaluate")
    output.require_free(_FILES)
    with ExitStack() as stack:
        names = [config.model, *filter(None, [config.eval.against])]
        weights = [
            stack.enter_context(plain_weights(name, terminal, blend))
            for name, blend in zip(names, (asked_blend(config), None), strict=False)
        ]
        config = _as_it_was_split(config, weights[0].run)
        tasks = [task_of(load_config(config, {"model": each.model})) for each in weights]
        if len({task.reads_audio for task in tasks}) > 1:
            raise UserError(f"eval.against={names[1]} is for another task. Give a like model.")
        runs = [each.run for each in weights]  # both are scored on rows that neither has seen
        ours, rival = _score(config, tasks[0], runs, output, terminal), None
        if config.eval.against:
            alike = load_config(config, ours.task.settings_to_share(ours.index, tasks[1]))
            task = task_of(load_config(alike, {"model": weights[1].model}))
            rival = _score(alike, task, runs, output, terminal)
        return _conclude(config, ours, rival, output, terminal)


def _as_it_was_split(config: Config, run: RunFolder | None) -> Config:
    """`data.eval_share` must meet the rows that the run met, aligned or not."""
    if not (run and config.data.eval_share):
        return config
    aligns = (run.read_record() or {})["identity"].get("speech.align", False)
    return load_config(config, {"speech.align": aligns, "data.prepared": str(run.path / PREPARED)})


def _score(
    config: Config,
    task: Task,
    runs: list[RunFolder | None],
    output: OwnedFolder,
    terminal: Terminal,
) -> _Outcome:
    progress = Progress(terminal)
    index = load_held_out(config, task, runs, terminal)
    require_apart({"data.eval": index.tables()}, [output.path / name for name in _FILES])
    job = inference_job(config, task, index, terminal)
    with output.growing(_LOG) as log:
        running.run(running.InferenceSupervisor(job, progress), len(index), log, terminal)
    assert progress.last_scored is not None
    return _Outcome(
        task, index, progress.last_scored, len(index.rejects) + len(progress.skipped["eval"])
    )


def _conclude(
    config: Config, ours: _Outcome, rival: _Outcome | None, output: OwnedFolder, terminal: Terminal
) -> dict[str, Any]:
    predictions, metrics = ours.scored.predictions, ours.scored.metrics
    output.remove(_RIVALS_ROWS, _REPORT)
    analysis = Analysis(ours.task, ours.index, predictions, config.eval.metric)
    output.write(_ROWS, json_lines(_with_scores(predictions, analysis)))
    result = {
        "examples": len(predictions),
        "metrics": metrics,
        **ours.task.other_scores(ours.index, predictions),
        **analysis.summary(),
        "against": None,
        "rejected": ours.rejected,
        "predictions_file": str(output.path / _ROWS),
        "warnings": ours.scored.remarks,
    }
    if config.eval.metric not in (None, "loss", analysis.metric):
        terminal.warn(f"eval.metric={config.eval.metric} is unknown. {analysis.metric} is used.")
    other = None
    if rival:
        other = Analysis(ours.task, rival.index, rival.scored.predictions, config.eval.metric)
        output.write(_RIVALS_ROWS, json_lines(_with_scores(rival.scored.predictions, other)))
        theirs = rival.scored.metrics | scores_of(other.tallies)
        result["against"] = {"model": config.eval.against, "metrics": theirs}
        result["against"] |= other.summary() | {"differences": analysis.differences_from(other)}
    page = partial(of_evaluation, report_spec(config), analysis, other, result)
    return result | {"report": write_report(output, _REPORT, page, terminal.warn)}


def _with_scores(rows: list[dict[str, Any]], analysis: Analysis) -> list[dict[str, Any]]:
    return [
        row | {name: tally.score([at]) for name, tally in analysis.tallies.items()}
        for at, row in enumerate(rows)
    ]
