"""BEIR folders: `corpus.jsonl`, `queries.jsonl` and `qrels/<split>.tsv`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.listing import walk
from whisper_ray.data.readers.files.search import Folder, Found, named_table
from whisper_ray.data.readers.tables.table import Column, Table, TableRow
from whisper_ray.data.rows import Note, Pair, Record, Reject
from whisper_ray.locations import Location

_TEXTS = (
    Column("id", ("_id", "id"), "target_column"),
    Column("text", ("text",), "source_column"),
    Column("title", ("title",)),
)
_QRELS = (
    Column("query", ("query_id", "qid"), "source_column"),
    Column("document", ("corpus_id", "doc_id", "docid"), "target_column"),
    Column("score", ("score", "relevance")),
)


class Beir(Reader):
    """It is given the folder itself, or one of its qrels files."""

    def take(self, path: Location) -> Found | None:
        return ([path], []) if _folder_of(path) else None

    def companions(self, file: Location) -> list[Location]:
        return [folder / name for name, _ in walk(folder)] if (folder := _folder_of(file)) else []

    def read(self, file: Location) -> Iterator[Record]:
        """Training gets each document, then each relevant pair. Evaluation gets each query once."""
        folder, documents = file if file.is_dir() else file.parent.parent, set[str]()
        for document in self._texts(self._table(folder, ["corpus"])):
            if isinstance(document, Pair):
                documents.add(document.id)
            if self.split == "train":
                yield document
        if file.is_dir():
            if self.split == "train" and not any(folder.glob("qrels/train.*")):
                return  # most BEIR sets have test queries only
            inside = folder / "qrels" if (folder / "qrels").is_dir() else folder
            file = self._table(inside, self.table_names())
        pairs = self._relevant_pairs(file, self._table(folder, ["queries"]), documents)
        yield from pairs if self.split == "train" else _by_query(pairs)

    def _table(self, folder: Location, stems: Sequence[str]) -> Location:
        if table := named_table(folder, stems):
            return table
        raise Folder(folder, self.split, DataConfig()).holds_no_corpus(stems)

    def _rows(self, table: Location, columns: Sequence[Column]) -> Iterator[TableRow | Reject]:
        data = DataConfig(encoding=self.data.encoding)  # the layout fixes the columns
        for row in Table(table, columns, data).read():
            if not isinstance(row, Note):
                yield row._replace(file=str(table)) if isinstance(row, Reject) else row

    def _texts(self, table: Location) -> Iterator[Pair | Reject]:
        """Each with its own id as its target."""
        for row in self._rows(table, _TEXTS):
            if isinstance(row, Reject):
                yield row
            elif (name := row.cells["id"]) and (
                text := "{title} {text}".format(**row.cells).strip()
            ):
                yield Pair(row.line, name, text, name)
            else:
                yield Reject(row.line, "no_text", "the row has no id or no text", file=str(table))

    def _relevant_pairs(
        self, qrels: Location, queries: Location, documents: set[str]
    ) -> Iterator[Pair | Reject]:
        texts = {q.id: q.source for q in self._texts(queries) if isinstance(q, Pair)}
        for row in self._rows(qrels, _QRELS):
            if isinstance(row, Reject):
                yield row
                continue
            query, document, score = (row.cells[column.role] for column in _QRELS)
            reject = partial(Reject, row.line, file=str(qrels))
            if not re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", score):
                yield reject("malformed", "the score is not a number")
            elif float(score) <= 0:
                continue  # a judgement that the document does not answer: no example, and no fault
            elif query not in texts:
                yield reject("missing", f"{queries.name} has no query {query}")
            elif document not in documents:
                yield reject("missing", f"the corpus has no document {document}")
            else:
                yield Pair(row.line, query, texts[query], document)


def _folder_of(path: Location) -> Location | None:
    folder = path if path.is_dir() else path.parent.parent
    is_inside = path.is_dir() or path.parent.name == "qrels"
    return folder if is_inside and any(folder.glob("corpus.*")) else None


def _by_query(pairs: Iterator[Pair | Reject]) -> Iterator[Pair | Reject]:
    queries = defaultdict(list)
    for pair in pairs:
        if isinstance(pair, Reject):
            yield pair
        else:
            queries[pair.id].append(pair)
    yield from (replace(its[0], target=[str(p.target) for p in its]) for its in queries.values())
