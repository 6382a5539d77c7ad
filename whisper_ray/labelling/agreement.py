"""Compares two hearings of the same speech. A wrong word is often wrong in another way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_ray.labelling.transcript import letters_of

_DISAGREEMENT_COUNTS = 3  # times: for each error that differs, about two more are the same


def mark_disagreements(words: Sequence[dict[str, Any]], again: str, language: str | None) -> None:
    """Gives each word the count of its `letters`, and of those `disputed` by the other hearing."""
    spelt = [letters_of(word["word"], language) for word in words]
    other = "".join(letters_of(word, language) for word in again.split())
    places = [edit.src_pos for edit in Levenshtein.editops("".join(spelt), other)]
    owners = np.searchsorted(np.cumsum(list(map(len, spelt)))[:-1], places, "right")
    for word, letters, count in zip(
        words, spelt, np.bincount(owners, minlength=len(words)), strict=False
    ):
        word |= {"letters": len(letters), "disputed": int(count)}


def score_of(words: Sequence[dict[str, Any]]) -> float:
    """The model's confidence in each letter, less for each that it heard otherwise."""
    if not (letters := sum(word["letters"] for word in words)):
        return 0.0
    confidence = sum(word["confidence"] * word["letters"] for word in words) / letters
    disputed = sum(word["disputed"] for word in words) / letters
    return float(confidence * max(1 - _DISAGREEMENT_COUNTS * disputed, 0))
