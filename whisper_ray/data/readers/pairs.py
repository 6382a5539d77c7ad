"""Tables of source and target text."""

from collections.abc import Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers.files import each_file, tables_of
from whisper_ray.data.readers.table import Column, read_table
from whisper_ray.locations import Location
from whisper_ray.task import Example, Split

# fmt: off
PAIR_COLUMNS = (
    Column("source", ("source", "src", "source_text", "input", "inputs", "input_text", "prompt",
                      "document", "article", "dialogue", "question", "text"), "source_column"),
    Column("target", ("target", "tgt", "trg", "target_text", "output", "targets", "output_text",
                      "completion", "response", "summary", "highlights", "translation", "answer"),
           "target_column"),
)
# fmt: on
DSI_COLUMNS = (
    Column("target", ("text_id", "doc_id", "docid", "document_id", "target"), "target_column"),
    Column("source", ("text", "query", "question", "passage", "source"), "source_column"),
)


def read_pairs(
    path: Location, split: Split, data: DataConfig, columns: tuple[Column, ...] = PAIR_COLUMNS
) -> tuple[Location, Iterator[Record]]:
    """The table that `path` means, and its records: id, source and target."""
    files, notes = tables_of(path, split, data)
    return each_file(path, files, notes, lambda f: map(_require_both, read_table(f, columns, data)))


def _require_both(record: Example | Reject) -> Example | Reject:
    if isinstance(record, Reject):
        return record
    for role in ("source", "target"):
        if not record[role]:
            return Reject(record["line"], "no_text", f"the row has no {role}")
    return record | {"id": str(record["line"])}
