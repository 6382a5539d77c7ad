"""Tables of source and target text."""

from collections.abc import Iterable, Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers.files import each_file, tables_of
from whisper_ray.data.readers.table import Column, read_table
from whisper_ray.data.readers.textfile import read_lines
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
    if split == "input":
        source = next(column for column in columns if column.role == "source")
        return each_file(path, files, notes, lambda file: _sources(file, source, data))
    return each_file(path, files, notes, lambda f: map(_require_both, read_table(f, columns, data)))


def _sources(file: Location, source: Column, data: DataConfig) -> Iterator[Record]:
    """In a .txt file, each line is one."""
    records: Iterable[Example | Reject]
    if file.name.lower().removesuffix(".gz").endswith(".txt") and not data.source_column:
        lines = enumerate(map(str.strip, read_lines(file, data.encoding)), 1)
        records = ({"line": line, "source": text, "id": ""} for line, text in lines if text)
    else:
        records = read_table(file, (source, Column("id", ("id", "_id", "qid", "query_id"))), data)
    for record in records:
        if isinstance(record, Reject):
            yield record
        elif record["source"]:
            yield record | {"id": record["id"] or str(record["line"]), "target": ""}
        else:
            yield Reject(record["line"], "no_text", "the row has no source")


def _require_both(record: Example | Reject) -> Example | Reject:
    if isinstance(record, Reject):
        return record
    for role in ("source", "target"):
        if not record[role]:
            return Reject(record["line"], "no_text", f"the row has no {role}")
    return record | {"id": str(record["line"])}
