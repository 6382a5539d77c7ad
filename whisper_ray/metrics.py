"""Scores over whole corpora: errors are summed over all rows, and divided once."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from statistics import fmean

LOWER_IS_BETTER = frozenset({"loss", "wer", "cer", "wer_raw", "cer_raw"})

_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|<[^<>]*>")  # (noise), [music], <unk>
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts that put no spaces between words.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)


def is_worse(metric: str, score: float, than: float) -> bool:
    return score > than if metric in LOWER_IS_BETTER else score < than


def normalise(text: str) -> str:
    """Lower case, without asides, punctuation or symbols. Marks stay: they are Indic vowels."""
    return _without_punctuation(_ASIDE.sub(" ", unicodedata.normalize("NFKC", text).lower()))


def _without_punctuation(text: str) -> str:
    spaced = "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in text)
    return " ".join(spaced.split())


def transcription_scores(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    raw = _error_rates(references, hypotheses, lambda text: " ".join(text.split()))
    return _error_rates(references, hypotheses, normalise) | {
        f"{name}_raw": rate for name, rate in raw.items()
    }


def _error_rates(
    references: Sequence[str], hypotheses: Sequence[str], prepare: Callable[[str], str]
) -> dict[str, float]:
    import jiwer

    pairs = [(prepare(a), prepare(b)) for a, b in zip(references, hypotheses, strict=True)]
    rates = {}
    for name, align in (("wer", jiwer.process_words), ("cer", jiwer.process_characters)):
        errors = length = 0
        for reference, hypothesis in pairs:  # a row at a time: alignments are large
            counts = align(reference, hypothesis)
            errors += counts.substitutions + counts.deletions + counts.insertions
            length += counts.substitutions + counts.deletions + counts.hits
        rates[name] = errors / max(length, 1)
    return rates


def generation_scores(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    from sacrebleu.metrics import BLEU, CHRF

    unspaced = sum(len(_UNSPACED.findall(text)) for text in references)
    by_character = 2 * unspaced > sum(map(len, references))
    pairs = list(zip(references, hypotheses, strict=True))
    bleu = BLEU(tokenize="char" if by_character else "13a", force=True)
    return {
        "chrf": CHRF().corpus_score(hypotheses, [references]).score,
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "exact_match": fmean(a.split() == b.split() for a, b in pairs),
        "rouge_l": fmean(_rouge_l(a, b) for a, b in pairs),
    }


def _rouge_l(reference: str, hypothesis: str) -> float:
    """The F1 of the longest common subsequence. The usual package keeps only a-z and 0-9."""
    from rapidfuzz.distance import LCSseq

    def words(text: str) -> list[str]:
        plain = _without_punctuation(unicodedata.normalize("NFKC", text).lower())
        return _UNSPACED.sub(r" \g<0> ", plain).split()

    a, b = words(reference), words(hypothesis)
    return 2 * LCSseq.similarity(a, b) / (len(a) + len(b)) if a or b else 1.0


def ranking_scores(
    relevant: Sequence[Sequence[str]], rankings: Sequence[Sequence[str]]
) -> dict[str, float]:
    ranks = [
        next((rank for rank, found in enumerate(ranking, 1) if found in wanted), math.inf)
        for wanted, ranking in zip(relevant, rankings, strict=True)
    ]
    return {
        "hits_at_1": fmean(rank <= 1 for rank in ranks),
        "hits_at_10": fmean(rank <= 10 for rank in ranks),
        "mrr": fmean(1 / rank for rank in ranks),
    }


def show_score(name: str, value: float | None) -> str:
    if value is None:
        return "nan"
    if name in ("bleu", "chrf"):
        return f"{value:.1f}"
    return f"{value:.3f}" if name in ("loss", "mrr") else f"{value:.1%}"
