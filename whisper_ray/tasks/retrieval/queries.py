"""Makes training queries of a document's own words. They are drawn anew for each update."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import RandomState

from whisper_ray.data.index import Index, fingerprint_of, joined
from whisper_ray.tasks.retrieval.documents import WORD, is_document, terms_of

_BYTES_A_WORD, _FEWEST = 6, 8  # and the fewest queries for a document in an epoch
_MOST_BY_DEFAULT = 5_000_000  # in an epoch, unless each document would then have too few
_NEARBY = 130  # bytes on each side, for a question asks about a sentence or two
_WORDS = (3, 10)  # in a span
_SPANS = 0.5  # of the queries. The rest are keywords
_COMMON, _SAMPLED = 2000, 2000  # words whose rarity is kept, and documents that it is counted in
_REAL_SHARE, _MOST_REPEATS = 0.25, 4  # that real queries are repeated to fill
_USUAL_DENSITY = 0.25


@dataclass(frozen=True)
class QueryMaker:
    rarities: dict[str, float]
    """Of the commonest words. Any other is as rare as can be."""
    rarest: float

    @classmethod
    def of(cls, documents: pa.Table) -> "QueryMaker":
        step = max(1, len(documents) // _SAMPLED)
        texts = documents["text"].take(np.arange(0, len(documents), step)).to_pylist()
        found_in = Counter(term for text in texts for term in dict.fromkeys(terms_of(text)))
        common = found_in.most_common(_COMMON)
        rarities = {term: math.log((len(texts) + 1) / count) for term, count in common}
        return cls(rarities, math.log(len(texts) + 1))

    def draw(self, document: pa.Buffer, random: RandomState) -> str:
        """From around any place in it, so that its cost does not grow with the document."""
        middle = random.randint(len(document))
        first, last = max(middle - _NEARBY, 0), min(middle + _NEARBY, len(document))
        text = document.slice(first, last - first).to_pybytes().decode(errors="ignore")
        found = list(WORD.finditer(text))
        words = found[first > 0 : len(found) - (last < len(document))] or found  # none that is cut
        if not words:
            return text
        size = min(random.randint(*_WORDS), len(words))
        if random.random_sample() < _SPANS:
            at = random.randint(len(words) - size + 1)
            return text[words[at].start() : words[at + size - 1].end()]
        weights = np.array([self._rarity(word[0]) for word in words]) + 0.05
        count = min(max(2, size * 2 // 3), len(words))
        chosen = random.choice(len(words), count, replace=False, p=weights / weights.sum())
        return " ".join(words[at][0] for at in chosen)

    def _rarity(self, word: str) -> float:
        return max((self.rarities.get(term, self.rarest) for term in terms_of(word)), default=0)


def with_queries(index: Index, density: float | None, generated: pa.Table | None) -> Index:
    """The rows that an epoch goes through. `density` is the made queries for each word.

    A row with a `document` stands for a query that is drawn from the row at that position.
    """
    table, documents = index.table, is_document(index)
    if generated is not None and index.has("corpus"):
        owners = pc.index_in(generated["target"], table["target"].combine_chunks())
        generated = generated.append_column("corpus", table["corpus"].take(owners))
    extra = [] if generated is None else [generated]
    if density != 0:
        positions = np.flatnonzero(documents)
        words = np.asarray(pc.binary_length(table["source"]))[positions] / _BYTES_A_WORD
        density = density or min(_USUAL_DENSITY, _MOST_BY_DEFAULT / words.sum())
        counts = np.maximum(np.round(words * density), _FEWEST).astype(int)
        drawn = np.repeat(positions, counts - 1)  # a document's own row is one too
        light = table.drop_columns("source").take(drawn).append_column("document", pa.array(drawn))
        real = table.filter(~documents)
        repeats = min(int(_REAL_SHARE * counts.sum() / max(len(real), 1)), _MOST_REPEATS)
        own = pa.array(np.arange(len(table)), mask=~documents)
        table, extra = (
            table.append_column("document", own),
            [*extra, light, *[real] * (repeats - 1)],
        )
    if not extra:
        return index
    fingerprint = fingerprint_of(index.fingerprint, density, list(map(len, extra)))
    table = joined([table, *extra])
    return replace(
        index, table=_by_corpus(table) if index.weights else table, fingerprint=fingerprint
    )


def _by_corpus(table: pa.Table) -> pa.Table:
    """A corpus that has a weight must lie in one piece."""
    table = table.take(order := np.argsort(table["corpus"], kind="stable"))
    if "document" not in table.column_names:
        return table
    moved = pa.array(np.argsort(order)).take(table["document"])
    return table.set_column(table.column_names.index("document"), "document", moved)
