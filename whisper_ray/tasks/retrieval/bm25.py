"""Search by words: the baseline that a generative index must beat, or be fused with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from whisper_ray.errors import UserError
from whisper_ray.storage.run_folder import BM25_FILES
from whisper_ray.tasks.retrieval.documents import terms_of, texts_of

Ranking = list[dict[str, Any]]
"""Each document's `id` and `score`, best first."""

_NAMES = dict(
    zip(
        ("data_name", "indices_name", "indptr_name", "vocab_name", "params_name"),
        BM25_FILES,
        strict=True,
    )
)
_MODELS_WEIGHT = 0.2  # of its log-probability, beside BM25's score
_UNRANKED = 1.0  # below the model's last, for a document that it did not rank


@dataclass(frozen=True)
class Bm25:
    ids: Sequence[str]
    index: Any

    @classmethod
    def of(cls, documents: pa.Table) -> "Bm25":
        import bm25s

        numbers: dict[str, int] = {"": 0}
        corpus = [
            [numbers.setdefault(term, len(numbers)) for term in _terms(text) or [""]]
            for texts in texts_of(documents)
            for text in texts
        ]
        (index := bm25s.BM25()).index((corpus, numbers), show_progress=False)
        return cls(documents["id"].to_pylist(), index)

    @classmethod
    def load(cls, ids: Sequence[str], folder: Path) -> "Bm25":
        import bm25s

        try:
            return cls(ids, bm25s.BM25.load(folder, mmap=True, show_progress=False, **_NAMES))
        except (OSError, ValueError, EOFError) as error:
            raise UserError(
                f"The BM25 index in {folder} is damaged ({error}). Copy it again."
            ) from None

    def save(self, folder: Path) -> None:
        self.index.save(folder, show_progress=False, **_NAMES)

    def rank(self, query: str, count: int) -> Ranking:
        """Only documents that share a word with it."""
        scores = self._scores(query)
        return [entry for entry in self._best(scores, count) if entry["score"] > 0]

    def fuse(self, query: str, ranking: Ranking) -> Ranking:
        """Both scores are near to log-odds, so they are added."""
        likelihoods = np.full(len(self.ids), ranking[-1]["score"] - _UNRANKED)
        likelihoods[[self._places[entry["id"]] for entry in ranking]] = [
            e["score"] for e in ranking
        ]
        return self._best(self._scores(query) + _MODELS_WEIGHT * likelihoods, len(ranking))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.ids)}

    def _scores(self, query: str) -> np.ndarray:
        known = [term for term in _terms(query) if term in self.index.vocab_dict]
        return np.asarray(self.index.get_scores(known)) if known else np.zeros(len(self.ids))

    def _best(self, scores: np.ndarray, count: int) -> Ranking:
        near = np.sort(np.argpartition(-scores, min(count, len(scores)) - 1)[:count])
        best = near[np.argsort(-scores[near], kind="stable")].tolist()
        return [{"id": self.ids[at], "score": float(scores[at])} for at in best]


def _terms(text: str) -> list[str]:
    from bm25s.stopwords import STOPWORDS_EN

    return [term for term in terms_of(text) if term not in STOPWORDS_EN]
