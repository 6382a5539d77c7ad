"""Error rates as with `eval.normaliser=basic`, under which every published figure is scored."""

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_ray.metrics import scores_of, transcription_tallies
from whisper_ray.metrics.normalisers import normalise

BASIC = "eval.normaliser=basic"


def basic_scores(references: list[str], texts: list[str]) -> dict[str, float]:
    return scores_of(transcription_tallies(references, texts, _normalised(references, texts)))


def character_errors(references: list[str], texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's errors, and its length. One loop can make more errors than fifty rows have."""
    pairs = _normalised(references, texts)
    errors = [Levenshtein.distance(*pair) for pair in pairs]
    return np.array(errors), np.array([len(reference) for reference, _ in pairs])


def _normalised(references: list[str], texts: list[str]) -> list[tuple[str, str]]:
    return [(normalise(a), normalise(b)) for a, b in zip(references, texts, strict=True)]
