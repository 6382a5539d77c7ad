"""The `check` verb: reads the corpora as `train` would, and audits them."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from whisper_ray.config import Config, load_config
from whisper_ray.data import audit
from whisper_ray.data.corpora import load_split, load_splits
from whisper_ray.data.deep_check import deep_check
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.job.inputs import announcing
from whisper_ray.job.specs import schedule_spec, task_of, task_spec
from whisper_ray.job.weights import plain_weights
from whisper_ray.locations import locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import OwnedFolder, json_lines, require_apart
from whisper_ray.tasks import TASKS, WithoutModel, task_of_corpus
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.speech.windows import window_fill

_LISTS = ("rejects.jsonl", "findings.jsonl")
_SUSPECTS, _PAGE = "suspects.jsonl", "suspects.html"


def check(config: Config, terminal: Terminal) -> dict[str, Any]:
    """The report on `data.train`, with `data.eval`'s under `eval`. Fails if `train` would."""
    if not config.check.labels:
        return _check(config, terminal)
    if not config.model:
        raise UserError(
            "check.labels needs a model to listen with, as in model=openai/whisper-small."
        )
    with plain_weights(config.model, terminal) as weights:
        return _check(load_config(config, {"model": weights.model}), terminal)


def _check(config: Config, terminal: Terminal) -> dict[str, Any]:
    data, kind = config.data, TASKS.get(config.task or "")
    task = (
        task_of(config)
        if config.model
        else WithoutModel(kind or task_of_corpus(data), task_spec(config))
    )
    names = (*_LISTS, *(_SUSPECTS, _PAGE) * config.check.labels)
    if config.check.labels and not (isinstance(task, Task) and task.reads_audio):
        raise UserError("check.labels is for speech. Unset it.")
    if config.check.to:
        _folder(config).require_free(names)
    if data.eval and not data.train:
        indexes = {"eval": load_split(task, data, "eval", announcing(terminal))}
    else:
        training, held_out = load_splits(task, data, announcing(terminal))
        indexes = {"train": training} | ({} if held_out is None else {"eval": held_out})
    if config.check.to:
        inputs = {f"data.{split}": index.tables() for split, index in indexes.items()}
        inputs["data.exclude"] = [locate(data.exclude)] if data.exclude else []
        require_apart(inputs, [_folder(config).path / name for name in names])
    reports, rejected, flagged, sounds = [], [], [], set[bytes]()
    for split, index in indexes.items():
        found: list[audit.Finding] = []
        if config.check.deep and index.has("audio"):
            terminal.begin(f"Listening to data.{split}")
            index, found, sounds = deep_check(index, terminal.count, sounds)
            indexes[split] = index
        found += audit.findings(index, indexes.get("train") if split == "eval" else None)
        reports.append(_report(index, found, config if split == "train" else None))
        rejected += [
            {"split": split, "file": str(index.path), **r.describe()} for r in index.rejects
        ]
        flagged += [{"split": split, **row} for finding in found for row in _rows(index, finding)]
    report = reports[0] | {"eval": reports[1] if reports[1:] else None}
    folder = cache(partial(_folder, config))  # a temporary one is made only if it is needed
    lists = {"rejects": rejected, "findings": flagged}
    report |= _write(folder, lists, bool(config.check.to))
    try:
        for index in indexes.values():
            index.require_usable(data.max_rejected, or_unaligned=True)
    except UserError as error:
        raise UserError(str(error), report) from None
    if config.check.labels and isinstance(task, Task):
        report |= _listen(config, task, next(iter(indexes.values())), folder(), terminal)
    return report


def _listen(
    config: Config, task: Task, index: Index, folder: OwnedFolder, terminal: Terminal
) -> dict[str, Any]:
    from whisper_ray.commands.preflight import listening_job
    from whisper_ray.labelling.listening import Heard
    from whisper_ray.labelling.suspects import Suspects
    from whisper_ray.labelling.task import LabellingTask
    from whisper_ray.reporting.page import render

    if not len(index):
        raise UserError("check.labels ranks clips. For long recordings, run `whisper-ray label`.")
    listener = LabellingTask.like(task, times_words=False)
    kept = OwnedFolder(folder.path / "heard", "check")
    with Heard.open(listener, index, kept, with_targets=True) as heard:
        heard.listen(partial(listening_job, config, terminal), terminal)
        suspects = Suspects.among(index, heard)
    folder.write(_SUSPECTS, json_lines(suspects.wrong))
    page = suspects.page(index.path.name, config.report.audio)
    folder.write(_PAGE, render("listening.html.j2", page))
    return {
        "suspects": suspects.rows,
        "probably_wrong": len(suspects.wrong),
        "suspects_file": str(folder.path / _SUSPECTS),
        "report": str(folder.path / _PAGE),
        "warnings": suspects.warnings,
    }


def _report(index: Index, found: list[audit.Finding], training: Config | None) -> dict[str, Any]:
    report = index.report() | audit.figures(index)
    report["findings"] = [finding.describe(index) for finding in found]
    if training and index.has("audio"):
        report["window_fill"] = window_fill(index, training.speech, schedule_spec(training))
    return report


def _rows(index: Index, finding: audit.Finding) -> list[dict[str, Any]]:
    names = [name for name in ("file", "line", "id", "target") if index.has(name)]
    rows = index.table.select(names).take(np.flatnonzero(finding.rows)).to_pylist()
    return [{"kind": finding.kind, "file": str(index.path), **row} for row in rows]


def _write(
    folder: Callable[[], OwnedFolder], lists: dict[str, list[dict[str, Any]]], always: bool
) -> dict[str, str | None]:
    if not (always or any(lists.values())):
        return {f"{name}_file": None for name in lists}
    for name, rows in lists.items():
        folder().write(f"{name}.jsonl", json_lines(rows))
    return {f"{name}_file": str(folder().path / f"{name}.jsonl") for name in lists}


def _folder(config: Config) -> OwnedFolder:
    path = config.check.to or tempfile.mkdtemp(prefix="whisper-ray-check-")
    return OwnedFolder(locate(path), "check")
