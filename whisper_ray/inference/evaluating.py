"""The `evaluate` verb."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from whisper_ray.config import Config, load_config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.inference import running
from whisper_ray.locations import Location
from whisper_ray.metrics import scores_of
from whisper_ray.reporting.analysis import Analysis
from whisper_ray.reporting.page import of_evaluation, write_report
from whisper_ray.storage import write_json_lines
from whisper_ray.task import Task
from whisper_ray.tasks import create_task
from whisper_ray.terminal import Terminal
from whisper_ray.training.corpora import load_held_out
from whisper_ray.training.events import Scored
from whisper_ray.training.job import Job, evaluation_feed
from whisper_ray.training.lasting import lasting
from whisper_ray.training.progress import Progress
from whisper_ray.training.weights import plain_weights


@dataclass(frozen=True)
class _Outcome:
    task: Task
    index: Index
    scored: Scored
    rejected: int


def evaluate(config: Config, terminal: Terminal) -> dict[str, Any]:
    output = lasting("output", config.output or tempfile.mkdtemp(prefix="whisper-ray-evaluate-"))
    with ExitStack() as stack:
        names = [config.model, *filter(None, [config.eval.against])]
        models = [stack.enter_context(plain_weights(name, terminal)).model for name in names]
        tasks = [create_task(load_config(config, {"model": model})) for model in models]
        if len({task.name == "speech" for task in tasks}) > 1:
            raise UserError(f"eval.against={names[1]} is for another task. Give a like model.")
        ours, rival = _score(config, tasks[0], output, terminal), None
        if config.eval.against:
            alike = load_config(config, ours.task.settings_to_share(ours.index, tasks[1]))
            task = create_task(load_config(alike, {"model": models[1]}))
            rival = _score(alike, task, output, terminal)
    return _conclude(config, ours, rival, output, terminal)


def _score(config: Config, task: Task, output: Location, terminal: Terminal) -> _Outcome:
    config, progress = load_config(config, {"model": task.model.name}), Progress(terminal)
    index = load_held_out(config, task, terminal)
    config = running.planned(config, task, index, terminal)
    output.mkdir(parents=True, exist_ok=True)
    job = Job(config, task, evaluation_feed(config, task, index))
    running.run(running.Director(job, progress), len(index), output / "ray.log", terminal)
    assert progress.last_scored is not None
    return _Outcome(
        task, index, progress.last_scored, len(index.rejects) + len(progress.skipped["eval"])
    )


def _conclude(
    config: Config, ours: _Outcome, rival: _Outcome | None, output: Location, terminal: Terminal
) -> dict[str, Any]:
    predictions, metrics = ours.scored.predictions, ours.scored.metrics
    write_json_lines(output / "evaluation.jsonl", predictions)
    analysis = Analysis(ours.task, ours.index, predictions, config.eval.metric)
    result = {
        "examples": len(predictions),
        "metrics": metrics,
        **analysis.summary(),
        "against": None,
        "rejected": ours.rejected,
        "predictions_file": str(output / "evaluation.jsonl"),
        "warnings": ours.scored.remarks,
    }
    if config.eval.metric not in (None, "loss", analysis.metric):
        terminal.warn(f"eval.metric={config.eval.metric} is unknown. {analysis.metric} is used.")
    other = None
    if rival:
        other = Analysis(ours.task, rival.index, rival.scored.predictions, config.eval.metric)
        write_json_lines(output / "evaluation-against.jsonl", rival.scored.predictions)
        theirs = rival.scored.metrics | scores_of(other.tallies)
        result["against"] = {"model": config.eval.against, "metrics": theirs}
        result["against"] |= other.summary() | {"differences": analysis.differences_from(other)}
    page = partial(of_evaluation, config, analysis, other, result)
    return result | {"report": write_report(output / "evaluation.html", page, terminal.warn)}
