"""Tables of source and target text."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers.aligned import read_aligned
from whisper_ray.data.readers.files import each_file, tables_of
from whisper_ray.data.readers.folders import is_pattern
from whisper_ray.data.readers.table import Column, read_table
from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

# fmt: off
PAIR_COLUMNS = (
    Column("source", ("source", "src", "source_text", "input", "inputs", "input_text", "prompt",
                      "document", "article", "dialogue", "question", "text"), "source_column",
           is_prose=True),
    Column("target", ("target", "tgt", "trg", "target_text", "output", "targets", "output_text",
                      "completion", "response", "summary", "highlights", "translation", "answer"),
           "target_column"),
)
# fmt: on
DSI_COLUMNS = (
    Column("target", ("text_id", "doc_id", "docid", "document_id", "target"), "target_column"),
    Column(
        "source", ("text", "query", "question", "passage", "source"), "source_column", is_prose=True
    ),
)


def read_pairs(
    path: Location, split: Split, data: DataConfig, columns: tuple[Column, ...] = PAIR_COLUMNS
) -> tuple[Location, Iterator[Record]]:
    """The table that `path` means, and its records: id, source and target."""
    if columns is PAIR_COLUMNS and (aligned := _aligned(path, split, data)):
        return aligned
    files, notes = tables_of(path, split, data)
    if split == "input":
        source = next(column for column in columns if column.role == "source")
        return each_file(path, files, notes, lambda file: _sources(file, source, data))
    return each_file(path, files, notes, lambda f: map(_require_both, read_table(f, columns, data)))


def _aligned(
    path: Location, split: Split, data: DataConfig
) -> tuple[Location, Iterator[Record]] | None:
    """A folder's table comes before its line-aligned files, and a .txt file needs no partner."""
    if is_pattern(path) or (split == "input" and _is_plain_text(path)):
        return None
    if path.is_dir():
        with suppress(UserError):
            tables_of(path, split, data)
            return None
    return read_aligned(path, split, data)


def _is_plain_text(file: Location) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(".txt")


def _sources(file: Location, source: Column, data: DataConfig) -> Iterator[Record]:
    """In a .txt file, each line is one."""
    records: Iterable[Record]
    if _is_plain_text(file) and not data.source_column:
        lines = enumerate(map(str.strip, read_lines(file, data.encoding)), 1)
        records = ({"line": line, "source": text, "id": ""} for line, text in lines if text)
    else:
        records = read_table(file, (source, Column("id", ("id", "_id", "qid", "query_id"))), data)
    for record in records:
        if not isinstance(record, dict):
            yield record
        elif record["source"]:
            yield record | {"id": record["id"] or str(record["line"]), "target": ""}
        else:
            yield Reject(record["line"], "no_text", "the row has no source")


def _require_both(record: Record) -> Record:
    if not isinstance(record, dict):
        return record
    for role in ("source", "target"):
        if not record[role]:
            return Reject(record["line"], "no_text", f"the row has no {role}")
    return record | {"id": str(record["line"])}
