"""`data.exclude`: a list of rows to leave out of training, such as `check` writes."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index
from whisper_ray.data.readers.tables.table import Column, Table, TableRow
from whisper_ray.data.rows import Reject, seconds
from whisper_ray.data.types import Example
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_COLUMNS = (
    Column("id", ("id",), "audio_column"),
    Column("text", ("text",)),
    Column("start", ("start",)),
)


class _Entry(NamedTuple):
    id: str
    text: str
    start: float | None
    """Of a segment, since all of a recording's may have one id."""

    def names(self, row: Example) -> bool:
        is_there = (
            self.start is None or abs((row.get("start") or 0) / SAMPLE_RATE - self.start) < 0.01
        )
        return is_there and self.text in ("", " ".join(str(row["target"]).split()))


def without_excluded(index: Index, file: Location) -> Index:
    """A row that is listed with its text is let back in once that text has been corrected."""
    listed = defaultdict(list)
    for entry in _read(file):
        listed[entry.id].append(entry)
    if not (len(index) and listed):
        return index
    named = np.flatnonzero(pc.is_in(index.table["id"], pa.array(list(listed), pa.large_string())))
    rows, found = np.zeros(len(index), bool), set()
    for at, row in zip(named, index.examples(named), strict=True):
        found.update(matches := [entry for entry in listed[row["id"]] if entry.names(row)])
        rows[at] = bool(matches)
    if missed := [entry for entry in chain(*listed.values()) if entry not in found]:
        note = (
            f"{len(missed):,} rows of {file}, such as {missed[0].id}, are not in data.train, or "
            "have another text there, so they leave nothing out."
        )
        index = replace(index, notes=[*index.notes, note])
    return index.without(rows, "excluded", "is listed in data.exclude")


def _read(file: Location) -> list[_Entry]:
    if not file.is_file():
        raise UserError(f"data.exclude={file} is not a file. Give the list that `check` wrote.")
    listed = []
    for row in Table(file, _COLUMNS, DataConfig()).read():
        if isinstance(row, Reject) or (isinstance(row, TableRow) and not row.cells["id"]):
            raise UserError(f"{file}, line {row.line} names no row. Give it an id, or remove it.")
        if isinstance(row, TableRow):
            text, start = " ".join(row.cells["text"].split()), seconds(row.cells["start"])
            listed.append(_Entry(row.cells["id"], text, start))
    return listed
