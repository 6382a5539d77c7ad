"""Tables of source and target text."""

from collections.abc import Iterator
from dataclasses import replace

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.listing import has_suffix
from whisper_ray.data.readers.files.search import (
    Folder,
    Found,
    named_table,
    shards_among,
    tables_among,
)
from whisper_ray.data.readers.files.textfile import read_lines
from whisper_ray.data.readers.tables.table import Column, Table, TableRow
from whisper_ray.data.rows import Pair, Record, Reject
from whisper_ray.locations import Location

# fmt: off
_SOURCE = Column("source", (
    "source", "src", "source_text", "input", "inputs", "input_text", "prompt", "document",
    "article", "dialogue", "question", "text",
), "source_column", is_prose=True)
_TARGET = Column("target", (
    "target", "tgt", "trg", "target_text", "output", "targets", "output_text", "completion",
    "response", "summary", "highlights", "translation", "answer",
), "target_column")
# fmt: on
_ID = Column("id", ("id", "_id", "qid", "query_id"))
_DOCUMENT_IDS = ("text_id", "doc_id", "docid", "document_id", "target")
_DOCUMENT_TEXTS = ("text", "query", "question", "passage", "source")


class PairTable(Reader):
    """Any file that no other format claims."""

    columns = (_SOURCE, _TARGET)

    def search(self, folder: Folder) -> Found | None:
        names = shards_among(folder.names)
        if not names and (folder.is_one_split or self.data.config):
            names = tables_among(folder.names)
        if names:
            return folder.of_split(names)
        table = folder.table_of_split() or named_table(folder.path, self.table_names())
        return ([table], []) if table else None

    def read(self, file: Location) -> Iterator[Record]:
        if self.split == "input" and has_suffix(file.name, ".txt") and not self.data.source_column:
            return sources_in(read_lines(file, self.data.encoding))
        source = next(column for column in self.columns if column.role == "source")
        rows = Table(
            file, (source, _ID) if self.split == "input" else self.columns, self.data
        ).read()
        return (
            self._as_pair(row.line, **row.cells) if isinstance(row, TableRow) else row
            for row in rows
        )

    def _as_pair(self, line: int, source: str, target: str = "", id: str = "") -> Pair | Reject:
        if not source or not (target or self.split == "input"):
            return Reject(line, "no_text", f"the row has no {'target' if source else 'source'}")
        return Pair(line, id or str(line), source, self._target(target))

    def _target(self, text: str) -> str | list[str]:
        return text


class DocumentTable(PairTable):
    """For retrieval: a document's id, and a passage of it or a query that it answers."""

    columns = (replace(_TARGET, names=_DOCUMENT_IDS), replace(_SOURCE, names=_DOCUMENT_TEXTS))

    def _target(self, text: str) -> str | list[str]:
        return [text] if self.split == "eval" else text


def sources_in(lines: Iterator[str]) -> Iterator[Record]:
    """Each line that is not empty, with no target."""
    return (Pair(n, str(n), text) for n, text in enumerate(map(str.strip, lines), 1) if text)
