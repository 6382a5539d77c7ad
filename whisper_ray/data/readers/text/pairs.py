"""Tables of source and target text."""

from collections.abc import Iterator
from dataclasses import replace

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files import search
from whisper_ray.data.readers.files.listing import has_suffix
from whisper_ray.data.readers.files.search import Folder, Found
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


class PairTable(Reader):
    """Any file that no other format claims."""

    lists_targets = False
    source = _SOURCE
    columns = (source, _TARGET)

    def search(self, folder: Folder) -> Found | None:
        names = search.shards_among(folder.names)
        if not names and (folder.is_one_split or self.data.config):
            names = search.tables_among(folder.names)
        if names:
            return folder.of_split(names)
        table = folder.table_of_split() or search.named_table(folder.path, self.table_names())
        return ([table], []) if table else None

    def read(self, file: Location) -> Iterator[Record]:
        if self.split == "input" and has_suffix(file.name, ".txt") and not self.data.source_column:
            return sources_in(read_lines(file, self.data.encoding))
        columns = (self.source, _ID) if self.split == "input" else self.columns
        rows = Table(file, columns, self.data).read()
        return (self._as_pair(row) if isinstance(row, TableRow) else row for row in rows)

    def _as_pair(self, row: TableRow) -> Pair | Reject:
        line, source, target = row.line, row.cells["source"], row.cells.get("target", "")
        if not source or not (target or self.split == "input"):
            return Reject(line, "no_text", f"the row has no {'target' if source else 'source'}")
        is_list = self.lists_targets and self.split == "eval"
        return Pair(line, row.cells.get("id") or str(line), source, [target] if is_list else target)


class DocumentTable(PairTable):
    """For retrieval: a document's id, and a passage of it or a query that it answers."""

    source = replace(_SOURCE, names=("text", "query", "question", "passage", "source"))
    columns = (replace(_TARGET, names=_DOCUMENT_IDS), source)
    lists_targets = True


def sources_in(lines: Iterator[str]) -> Iterator[Record]:
    """Each line that is not empty, with no target."""
    return (Pair(n, str(n), text) for n, text in enumerate(map(str.strip, lines), 1) if text)
