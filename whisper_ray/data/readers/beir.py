"""BEIR folders: `corpus.jsonl`, `queries.jsonl` and `qrels/<split>.tsv`."""

import re
from collections.abc import Iterator, Sequence

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Reject
from whisper_ray.data.readers.split_words import split_names
from whisper_ray.data.readers.table import Column, find_table, read_table
from whisper_ray.data.types import Example, Split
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


def beir_folder(path: Location) -> Location | None:
    """`path` is the folder itself, or one of its qrels files."""
    folder = path if path.is_dir() else path.parent.parent
    is_inside = path.is_dir() or path.parent.name == "qrels"
    return folder if is_inside and any(folder.glob("corpus.*")) else None


def read_beir(path: Location, split: Split, data: DataConfig) -> Iterator[Example | Reject]:
    """Training gets each document, then each relevant pair. Evaluation gets each query once."""
    folder = beir_folder(path)
    assert folder is not None
    data = DataConfig(encoding=data.encoding, split=data.split)  # the layout fixes the columns
    documents: set[str] = set()
    for document in _texts(find_table(folder, ["corpus"]), data):
        if not isinstance(document, Reject):
            documents.add(document["id"])
        if split == "train":
            yield (
                document if isinstance(document, Reject) else document | {"target": document["id"]}
            )

    qrels = path
    if path.is_dir():
        if split == "train" and not any(folder.glob("qrels/train.*")):
            return  # most BEIR sets have test queries only
        qrels = find_table(
            folder / "qrels" if (folder / "qrels").is_dir() else folder, split_names(split, data)
        )
    pairs = _relevant_pairs(qrels, find_table(folder, ["queries"]), documents, data)
    yield from pairs if split == "train" else _by_query(pairs)


def _rows(
    table: Location, columns: Sequence[Column], data: DataConfig
) -> Iterator[Example | Reject]:
    return (row for row in read_table(table, columns, data) if not isinstance(row, Note))


def _texts(table: Location, data: DataConfig) -> Iterator[Example | Reject]:
    for record in _rows(table, _TEXTS, data):
        if isinstance(record, Reject):
            yield record._replace(file=str(table))
        elif record["id"] and (text := f"{record['title']} {record['text']}".strip()):
            yield {"line": record["line"], "id": record["id"], "source": text}
        else:
            yield Reject(record["line"], "no_text", "the row has no id or no text", file=str(table))


def _relevant_pairs(
    qrels: Location, queries: Location, documents: set[str], data: DataConfig
) -> Iterator[Example | Reject]:
    texts = {q["id"]: q["source"] for q in _texts(queries, data) if not isinstance(q, Reject)}
    for record in _rows(qrels, _QRELS, data):
        if isinstance(record, Reject):
            yield record._replace(file=str(qrels))
            continue
        line, query, document = record["line"], record["query"], record["document"]
        if not re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", record["score"]):
            yield Reject(line, "malformed", "the score is not a number", file=str(qrels))
        elif float(record["score"]) <= 0:
            continue  # a judgement that the document does not answer: no example, and no fault
        elif query not in texts:
            yield Reject(line, "missing", f"{queries.name} has no query {query}", file=str(qrels))
        elif document not in documents:
            yield Reject(line, "missing", f"the corpus has no document {document}", file=str(qrels))
        else:
            yield {"line": line, "id": query, "source": texts[query], "target": document}


def _by_query(pairs: Iterator[Example | Reject]) -> Iterator[Example | Reject]:
    queries: dict[str, Example] = {}
    for pair in pairs:
        if isinstance(pair, Reject):
            yield pair
        else:
            queries.setdefault(pair["id"], pair | {"target": []})["target"].append(pair["target"])
    yield from queries.values()
