"""The `predict` verb."""

import os
import re
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from whisper_ray.commands.preflight import inference_job, require_persistent
from whisper_ray.config import Config, load_config
from whisper_ray.data.index import fingerprint_of
from whisper_ray.errors import UserError
from whisper_ray.inference import formats
from whisper_ray.inference.predictions import Predictions
from whisper_ray.inference.progress_folder import (
    DONE,
    REJECTED,
    ProgressFolder,
    identify_predictions,
)
from whisper_ray.inference.subtitles import cut_into_cues
from whisper_ray.job.inputs import load_input
from whisper_ray.job.specs import task_of
from whisper_ray.job.weights import asked_blend, plain_weights
from whisper_ray.locations import Location, cache_folder
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.lock import locked, remove_lock
from whisper_ray.storage import OwnedFolder, json_lines, require_apart
from whisper_ray.tasks.base import Task

_LONGEST_NAME = 150  # bytes
_WARNINGS_SHOWN = 5


def predict(config: Config, terminal: Terminal) -> dict[str, Any]:
    if not config.data.input:
        raise UserError("Set data.input to what should be read, as in data.input=talk.mp3.")
    output = require_persistent("output", config.output) if config.output else None
    file = output if output and output.suffix.lower()[1:] in formats.KINDS else None
    usual = file.suffix.lower()[1:] if file else "jsonl" if output else "txt"
    kind = usual if config.predict.format == "auto" else config.predict.format
    if config.predict.timestamps == "auto":
        config = load_config(config, {"predict.timestamps": kind in formats.SUBTITLES})

    with ExitStack() as stack:
        path = file.parent / f".{file.name}.progress" if file else output
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        progress = ProgressFolder(path or scratch)
        results = _beside_the_users_files(file, scratch) if file else progress.files
        progress.require_free()
        if file:
            _require_a_free_file(results, file, config.overwrite)
        name = config.model if config.overwrite else progress.pinned(config.model)
        model = stack.enter_context(plain_weights(name, terminal, asked_blend(config))).model
        task = task_of(load_config(config, {"model": model}))
        index = load_input(config, task, terminal)
        _require_a_place(kind, task, len(index), has_folder=bool(output and not file))
        sources = index.table["source" if index.has("source") else "id"]
        task.refined(sources, {})  # what it lacks is told before any work
        if config.predict.words and not task.reads_audio:
            raise UserError("predict.words is for speech. Unset it.")
        ids = index.table["id"].to_pylist()
        names = [file.name] * len(ids) if file else _names(ids, kind) if output else []
        ours = {*names, *progress.files.names()}
        require_apart({"data.input": index.tables()}, [results.path / name for name in ours])

        stack.enter_context(locked(progress.path))
        identity = identify_predictions(task, index, config.train.precision) if output else {}
        job = cache(partial(inference_job, config, task, index, terminal))
        if progress.is_of_release_1() and not file:
            _adopt_unedited(results, Predictions(index, progress.files, terminal), names, kind)
        if config.overwrite:
            results.require_free(dict.fromkeys(names))
            job()  # a refusal must leave the old ones
            progress.files.clear(first=[DONE])
        elif output:
            progress.require_same(identity, task, index)
            if kind not in (progress.read_record() or {}).get("formats", ()):
                results.require_free(dict.fromkeys(names))
        if output:
            progress.forget_cut_rows(task, index)
            progress.write_record(identity, task.model, kind)
        done = Predictions(index, progress.files, terminal)
        done.finish(job, can_resume=bool(output))
        predictions = task.refined(sources, done.predictions(config.data.max_rejected))
        if config.predict.words and kind in formats.SUBTITLES:
            limits = (config.predict.line_length, config.predict.cue_seconds)
            for row in predictions.values():
                row["cues"] = cut_into_cues(row["segments"], *limits)
        _write(results, files := _render(predictions, names, kind), terminal)
        if output and not file:
            progress.files.write(REJECTED, json_lines(done.rejects()))
    if file:
        progress.files.clear()
        remove_lock(progress.path)
    warnings = [
        f"{row['id']}: {row['warning']}" for row in predictions.values() if "warning" in row
    ]
    for warning in warnings[:_WARNINGS_SHOWN]:
        terminal.warn(warning)
    if warnings[_WARNINGS_SHOWN:]:
        terminal.warn(f"{len(warnings):,} predictions have a `warning`. --json shows them all.")
    return {
        "predictions": list(predictions.values()),
        "format": kind,
        "files": [str(results.path / name) for name in files],
        "rejected": len(done.rejects()),
        "warnings": warnings,
    }


def _beside_the_users_files(file: Location, scratch: Path) -> OwnedFolder:
    """Its record is kept in the cache, so that `output=talk.srt` makes that file and no other."""
    records = cache_folder() / "written"
    with suppress(OSError):
        records.mkdir(parents=True, exist_ok=True)
    records = records if records.is_dir() and os.access(records, os.W_OK) else scratch
    return OwnedFolder(file.parent, "predict", records / f"{fingerprint_of(file)}.json")


def _render(predictions: dict[int, dict[str, Any]], names: list[str], kind: str) -> dict[str, str]:
    files = defaultdict(list)
    for position, row in predictions.items() if names else ():
        files[names[position]].append(row)
    return {name: formats.render(rows, kind) for name, rows in files.items()}


def _adopt_unedited(results: OwnedFolder, done: Predictions, names: list[str], kind: str) -> None:
    """Release 0.1 kept no record of its files. One that its rows give again is its own."""
    texts = _render(done.predictions(0), names, kind) if done.is_finished else {}
    results.adopt(name for name, text in texts.items() if _holds(results.path / name, text))


def _holds(file: Location, text: str) -> bool:
    return file.is_file() and file.read_bytes() == text.encode()


def _require_a_free_file(results: OwnedFolder, file: Location, overwrite: bool) -> None:
    if file.exists() and not overwrite and file.name in results.names():
        raise UserError(f"{file} exists already. Set overwrite=true, or choose another output.")
    results.require_free([file.name])


def _write(results: OwnedFolder, texts: dict[str, str], terminal: Terminal) -> None:
    """A file that differs is kept, as when subtitles have been corrected since."""
    foreign = set(results.foreign(texts))
    for name in sorted(foreign):
        if not _holds(file := results.path / name, texts[name]):
            terminal.warn(
                f"{file} differs from its prediction, and is kept. To renew it, remove it."
            )
    results.write_all({name: text for name, text in texts.items() if name not in foreign})


def _require_a_place(kind: str, task: Task, rows: int, has_folder: bool) -> None:
    if kind in formats.SUBTITLES and not task.reads_audio:
        raise UserError(f"predict.format={kind} is for speech. Use jsonl or txt.")
    if kind in formats.SUBTITLES and rows > 1 and not has_folder:
        raise UserError(
            f"{rows:,} recordings need a file of subtitles each. Set output to a folder."
        )


def _names(ids: list[str], kind: str) -> list[str]:
    """Of the file that each row goes in."""
    if kind in formats.SUBTITLES:
        return [f"{name}.{kind}" for name in file_names(ids)]
    return [f"predictions.{kind}"] * len(ids)


def file_names(ids: list[str]) -> list[str]:
    """An id may be anything, such as `../x`, so only its plain characters go into a name."""
    names: dict[str, str] = {}
    for text in ids:
        stem = re.sub(r"\.[A-Za-z]\w{1,3}$", "", text)
        stem = re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", stem).strip("._ ") or "audio"
        name = stem = stem.encode()[-_LONGEST_NAME:].decode(errors="ignore").lstrip(".")
        number = 1
        while name.casefold() in names:
            name = f"{stem}-{(number := number + 1)}"
        names[name.casefold()] = name
    return list(names.values())
