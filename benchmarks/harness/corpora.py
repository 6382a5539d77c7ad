"""Reads a real corpus, and makes one of any length from it."""

import os
import shutil
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from whisper_ray.config import load_config
from whisper_ray.job.specs import task_of


def repeat(table: Path, rows: int, folder: Path) -> Path:
    """Each row has a file of its own: a hard link to a copy of a real clip."""
    header, *lines = table.read_text().splitlines()
    at, real = (
        header.split("\t").index("path"),
        shutil.copytree(table.parent / "clips", folder / "real"),
    )
    (folder / "clips").mkdir()
    with (folder / "train.tsv").open("w") as repeated:
        print(header, file=repeated)
        for number, line in enumerate(islice(cycle(lines), rows)):
            cells = line.split("\t")
            os.link(real / cells[at], folder / "clips" / f"common_voice_{number:08d}.mp3")
            cells[at] = f"common_voice_{number:08d}.mp3"
            print(*cells, sep="\t", file=repeated)
    return folder / "train.tsv"


def clips_of(table: Path) -> list[dict[str, Any]]:
    """A table's rows, each with its `audio`, `target` and `language`."""
    task = task_of(load_config({"model": "openai/whisper-tiny"}))
    return list(task.index(table.absolute(), "eval").table.to_pylist())
