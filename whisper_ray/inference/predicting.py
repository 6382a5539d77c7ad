"""The `predict` verb."""

import re
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from whisper_ray import storage
from whisper_ray.config import Config, load_config
from whisper_ray.errors import UserError
from whisper_ray.inference import formats
from whisper_ray.inference.work import Work
from whisper_ray.locations import Location, remove_folder
from whisper_ray.task import Task
from whisper_ray.tasks import create_task
from whisper_ray.terminal import Terminal
from whisper_ray.training.corpora import load_input
from whisper_ray.training.lasting import lasting
from whisper_ray.training.lock import locked
from whisper_ray.training.weights import plain_weights

_LONGEST_NAME = 150  # bytes


def predict(config: Config, terminal: Terminal) -> dict[str, Any]:
    if not config.data.input:
        raise UserError("Set data.input to what should be read, as in data.input=talk.mp3.")
    output = lasting("output", config.output) if config.output else None
    file = output if output and output.suffix.lower()[1:] in formats.KINDS else None
    usual = file.suffix.lower()[1:] if file else "jsonl" if output else "txt"
    kind = usual if config.predict.format == "auto" else config.predict.format
    config = load_config(config, {"predict.format": kind})
    if config.predict.timestamps == "auto":
        config = load_config(config, {"predict.timestamps": kind in formats.SUBTITLES})

    with ExitStack() as stack:
        model = stack.enter_context(plain_weights(config.model, terminal)).model
        task = create_task(config := load_config(config, {"model": model}))
        index = load_input(config, task, terminal)
        _require_a_place(kind, task, len(index), has_folder=bool(output and not file))
        folder = file.parent / f".{file.name}.progress" if file else output
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ids = index.table["id"].to_pylist()
        places = [file] * len(ids) if file else _places(ids, kind, output) if output else []
        if file and file.exists():
            raise UserError(f"{file} exists already. Remove it, or choose another output.")
        with locked(folder):
            work = Work(config, task, index, folder, terminal)
            work.open(places)
            work.finish(can_resume=bool(output))
        predictions, files = work.predictions(), defaultdict(list)
        for position, row in predictions.items() if places else ():
            files[places[position]].append(row)
        for place, rows in files.items():
            _write(place, formats.render(rows, kind), terminal)
        if file:
            remove_folder(folder)
        elif output:
            storage.write_json_lines(output / "rejected.jsonl", work.rejects())
    return {
        "predictions": list(predictions.values()),
        "format": kind,
        "files": list(map(str, files)),
        "rejected": len(work.rejects()),
    }


def _write(place: Location, text: str, terminal: Terminal) -> None:
    if not place.exists():
        storage.write_text(place, text)
    elif place.read_bytes() != text.encode():  # as when subtitles have been corrected since
        terminal.warn(f"{place} differs from its prediction, and is kept. To renew it, remove it.")


def _require_a_place(kind: str, task: Task, rows: int, has_folder: bool) -> None:
    if kind in formats.SUBTITLES and task.name != "speech":
        raise UserError(f"predict.format={kind} is for speech. Use jsonl or txt.")
    if kind in formats.SUBTITLES and rows > 1 and not has_folder:
        raise UserError(
            f"{rows:,} recordings need a file of subtitles each. Set output to a folder."
        )


def _places(ids: list[str], kind: str, folder: Location) -> list[Location]:
    if kind in formats.SUBTITLES:
        return [folder / f"{name}.{kind}" for name in file_names(ids)]
    return [folder / f"predictions.{kind}"] * len(ids)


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
