"""Tells a retrieval corpus's documents from its queries, and splits text into words."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.data.index import Index
from whisper_ray.data.splits import numbered
from whisper_ray.metrics.spelling import UNSPACED

_LONGEST_QUERY = 300  # bytes of UTF-8, which evens out the scripts
_PIECE_ROWS = 2**10
WORD = re.compile(rf"{UNSPACED.pattern}{{1,2}}|(?:(?!{UNSPACED.pattern})\S)+")
"""As it is written. In a script without spaces, two characters stand for one."""


def is_document(index: Index) -> np.ndarray:
    """The layouts do not say, so it is each id's longest row, and any too long for a query."""
    sizes = np.asarray(pc.binary_length(index.table["source"]))
    ids = numbered(index.table["target"].combine_chunks())
    order = np.lexsort((-sizes, ids))
    rows = sizes > _LONGEST_QUERY
    rows[order[np.diff(ids[order], prepend=-1) > 0]] = True
    return np.asarray(rows)


def documents_in(index: Index) -> pa.Table:
    """Each id once, in the order of the ids, with all of its text."""
    rows = index.table.select(["target", "source"]).filter(is_document(index))
    grouped = rows.group_by("target", use_threads=False).aggregate([("source", "list")])
    texts = pc.binary_join(grouped["source_list"], pa.scalar("\n", pa.large_string()))
    return pa.table({"id": grouped["target"], "text": texts}).sort_by("id")


def texts_of(documents: pa.Table) -> Iterator[list[str]]:
    """A few at a time."""
    for first in range(0, len(documents), _PIECE_ROWS):
        yield documents["text"].slice(first, _PIECE_ROWS).to_pylist()


def terms_of(text: str) -> list[str]:
    """What a search by words compares: no case or punctuation, and pairs where no space is."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(_NO_PUNCTUATION)
    terms = []
    for run in _RUN.findall(plain):
        is_paired = len(run) > 1 and UNSPACED.match(run)
        terms += [run[at : at + 2] for at in range(len(run) - 1)] if is_paired else [run]
    return terms


class _Spaces(dict[int, str]):
    def __missing__(self, code: int) -> str:
        is_mark = unicodedata.category(chr(code))[0] in "PS"
        return self.setdefault(code, " " if is_mark else chr(code))


_NO_PUNCTUATION = _Spaces()
_RUN = re.compile(rf"{UNSPACED.pattern}+|(?:(?!{UNSPACED.pattern})\S)+")
