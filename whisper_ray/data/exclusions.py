"""`data.exclude`: a list of rows to leave out of training, such as `check` writes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index
from whisper_ray.data.readers.tables.table import Column, Table, TableRow
from whisper_ray.data.rows import Reject
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_COLUMNS = (Column("id", ("id",), "audio_column"), Column("text", ("text",)))


def without_excluded(index: Index, file: Location) -> Index:
    """A row that is listed with its text is let back in once that text has been corrected."""
    listed = set(_read(file))
    if not (len(index) and listed):
        return index
    ids = pa.array([name for name, _ in listed], pa.large_string())
    named = np.flatnonzero(pc.is_in(index.table["id"], ids))
    rows, found = np.zeros(len(index), bool), set()
    for at, row in zip(named, index.examples(named), strict=True):
        matches = listed & {(row["id"], ""), (row["id"], " ".join(str(row["target"]).split()))}
        rows[at] = bool(matches)
        found |= matches
    if missed := sorted(listed - found):
        note = (
            f"{len(missed):,} rows of {file}, such as {missed[0][0]}, are not in data.train, or "
            "have another text there, so they leave nothing out."
        )
        index = replace(index, notes=[*index.notes, note])
    return index.without(rows, "excluded", "is listed in data.exclude")


def _read(file: Location) -> list[tuple[str, str]]:
    if not file.is_file():
        raise UserError(f"data.exclude={file} is not a file. Give the list that `check` wrote.")
    listed = []
    for row in Table(file, _COLUMNS, DataConfig()).read():
        if isinstance(row, Reject) or (isinstance(row, TableRow) and not row.cells["id"]):
            raise UserError(f"{file}, line {row.line} names no row. Give it an id, or remove it.")
        if isinstance(row, TableRow):
            listed.append((row.cells["id"], " ".join(row.cells["text"].split())))
    return listed
