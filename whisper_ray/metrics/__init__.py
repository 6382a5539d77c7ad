"""Scores over whole corpora: errors are summed over all rows, and divided once."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whisper_ray import private
from whisper_ray.metrics.normalisers import as_basic_words, as_words, tidy, words_of
from whisper_ray.metrics.normalisers import normalise as normalise
from whisper_ray.metrics.spelling import UNSPACED, Pair, as_displayed, without_needless_spaces

LOWER_IS_BETTER = frozenset({"loss", "wer", "cer", "wer_raw", "cer_raw"})


def cost(metric: str, scores: Mapping[str, Any]) -> float:
    """Lower is better, and a missing score is worst."""
    if (score := scores.get(metric)) is None or math.isnan(score):
        return math.inf
    return float(score if metric in LOWER_IS_BETTER else -score)


def is_worse(metric: str, score: float, than: float) -> bool:
    return cost(metric, {metric: score}) > cost(metric, {metric: than})


class Tally(NamedTuple):
    """A score as a function of sums over rows, so that any sample of rows can be scored quickly."""

    rows: np.ndarray
    of_sums: Callable[[np.ndarray], float]

    @classmethod
    def ratio(cls, rows: Sequence[tuple[float, float]]) -> "Tally":
        return cls(np.array(rows, float), lambda sums: float(sums[0] / max(sums[1], 1)))

    @classmethod
    def mean(cls, values: Iterable[float]) -> "Tally":
        return cls.ratio([(value, 1) for value in values])

    def score(self, chosen: Any = slice(None)) -> float:
        return self.of_sums(self.rows[chosen].sum(axis=0))


def scores_of(tallies: dict[str, Tally]) -> dict[str, float]:
    return {name: tally.score() for name, tally in tallies.items()}


def transcription_tallies(
    references: Sequence[str], hypotheses: Sequence[str], normalised: Sequence[Pair]
) -> dict[str, Tally]:
    import jiwer

    raw = [(tidy(a), tidy(b)) for a, b in zip(references, hypotheses, strict=True)]
    tallies = {}
    for suffix, pairs in (("", normalised), ("_raw", raw)):
        for name, align in (("wer", jiwer.process_words), ("cer", jiwer.process_characters)):
            counts = (align(*pair) for pair in pairs)  # a row at a time: alignments are large
            tallies[name + suffix] = Tally.ratio(
                [
                    (
                        c.substitutions + c.deletions + c.insertions,
                        c.substitutions + c.deletions + c.hits,
                    )
                    for c in counts
                ]
            )
    return tallies


def generation_tallies(
    references: Sequence[str], hypotheses: Sequence[str], normaliser: str = "auto"
) -> dict[str, Tally]:
    """Case and punctuation count, but for ROUGE. With `auto`, what cannot be seen does not."""
    from sacrebleu.metrics import BLEU, CHRF

    spaced, worded = tidy, as_basic_words
    if normaliser == "auto":
        references, hypotheses = [*map(as_displayed, references)], [*map(as_displayed, hypotheses)]
        spaced, worded = without_needless_spaces, as_words
    bleu = BLEU(tokenize="char" if is_unspaced(references) else "13a", force=True)
    pairs = list(zip(references, hypotheses, strict=True))
    return {
        "chrf": Tally(*private.sacrebleu_statistics(CHRF(), references, hypotheses)),
        "bleu": Tally(*private.sacrebleu_statistics(bleu, references, hypotheses)),
        "exact_match": Tally.mean(spaced(a) == spaced(b) for a, b in pairs),
        "rouge_l": Tally.mean(_rouge_l(*worded(a, b)) for a, b in pairs),
    }


def ranking_tallies(
    relevant: Sequence[Sequence[str]], rankings: Sequence[Sequence[str]]
) -> dict[str, Tally]:
    ranks = [
        next((rank for rank, found in enumerate(ranking, 1) if found in wanted), math.inf)
        for wanted, ranking in zip(relevant, rankings, strict=True)
    ]
    return {
        "hits_at_1": Tally.mean(rank <= 1 for rank in ranks),
        "hits_at_10": Tally.mean(rank <= 10 for rank in ranks),
        "mrr": Tally.mean(1 / rank for rank in ranks),
    }


def is_unspaced(texts: Sequence[str]) -> bool:
    return 2 * sum(len(UNSPACED.findall(text)) for text in texts) > sum(map(len, texts))


def _rouge_l(reference: str, hypothesis: str) -> float:
    """The F1 of the longest common subsequence. The usual package keeps only a-z and 0-9."""
    from rapidfuzz.distance import LCSseq

    a, b = words_of(reference), words_of(hypothesis)
    return 2 * LCSseq.similarity(a, b) / (len(a) + len(b)) if a or b else 1.0


def show_score(name: str, value: float | None) -> str:
    if value is None:
        return "nan"
    if name in ("bleu", "chrf"):
        return f"{value:.1f}"
    return f"{value:.3f}" if name in ("loss", "mrr") else f"{value:.1%}"
