"""Gives each word its times, by dynamic time warping over the decoder's attention."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.metrics.spelling import UNSPACED
from whisper_ray.tasks.speech.decoding.pieces import Piece
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, Vocabulary

Attend = Callable[[list[int], np.ndarray], np.ndarray]
"""From a window's tokens and some of its positions to the attention that each pays to each."""

_PAUSE_POSITIONS = 8  # no word holds a silence this long
_LAG = SAMPLE_RATE * 8 // 100  # by which the detector ends speech late
_MOST_TOKENS_HELD = 16  # while a letter's bytes are awaited


def timed_words(
    segments: Sequence[tuple[list[int], list[float]]],
    piece: Piece,
    vocabulary: Vocabulary,
    attend: Attend,
) -> list[list[dict[str, Any]]]:
    """For each of a window's segments, given as its tokens and their log-probabilities."""
    positions = _speech_positions(piece)
    attention = attend([token for tokens, _ in segments for token in tokens], positions)
    entries = warp(attention)
    offsets = accumulate((len(tokens) for tokens, _ in segments), initial=0)
    found, reached = [], 0
    for (tokens, scores), offset in zip(segments, offsets, strict=False):
        words = []
        for text, first, last in split_into_words(tokens, vocabulary):
            start, end = entries[offset + first], entries[offset + last]
            span = slice(start, max(end, start + 1))
            start, end = _in_one_run(
                positions[span], attention[offset + first : offset + last, span].max(0)
            )
            start, reached = max(start, reached), max(end, reached)
            confidence = round(math.exp(fmean(scores[first:last])), 3)
            times = {"start": _seconds(start, piece), "end": _seconds(reached, piece)}
            words.append({"word": text, **times, "confidence": confidence})
        found.append(words)
    return found


def warp(attention: np.ndarray) -> list[int]:
    """The column at which each row begins, on the path through all that gathers the most."""
    totals = attention.astype(np.float64).cumsum(1)
    best, columns = totals[0], np.arange(attention.shape[1])
    entered, is_diagonal = np.zeros(attention.shape, np.int32), np.zeros(attention.shape, bool)
    for row in range(1, len(attention)):
        diagonal = np.append(-np.inf, best[:-1])
        is_diagonal[row] = diagonal >= best
        entering = np.maximum(best, diagonal) + attention[row] - totals[row]
        peaks = np.maximum.accumulate(entering)
        entered[row] = np.maximum.accumulate(columns * (entering == peaks))
        best = peaks + totals[row]
    starts, column = [], len(columns) - 1
    for row in reversed(range(len(attention))):
        starts.append(column := int(entered[row, column]))
        column -= is_diagonal[row, column]
    return starts[::-1]


def split_into_words(tokens: list[int], vocabulary: Vocabulary) -> list[tuple[str, int, int]]:
    """Each with its range of tokens. In a script without spaces, a token or a letter is a word."""
    words: list[tuple[str, int, int]] = []
    for text, first, last in _whole_letters(tokens, vocabulary):
        before = words[-1][0] if words else ""
        is_apart = text[:1].isspace() or (text[:1].isalnum() and UNSPACED.search(before + text[0]))
        if words and not (is_apart and before.strip()):
            text, first = before + text, words.pop()[1]
        words.append((text, first, last))
    return [(text.strip(), first, last) for text, first, last in words if text.strip()]


def _whole_letters(tokens: list[int], vocabulary: Vocabulary) -> Iterator[tuple[str, int, int]]:
    """A token may end inside a letter's bytes, and is then read with those that follow it."""
    first = 0
    for last in range(1, len(tokens) + 1):
        (text,) = vocabulary.tokenizer.decode([tokens[first:last]])
        is_cut = text.endswith("\ufffd") and last - first < _MOST_TOKENS_HELD
        if not is_cut or last == len(tokens):
            yield text, first, last
            first = last


def _speech_positions(piece: Piece) -> np.ndarray:
    """Words are fitted to the speech alone, or each would take in the pause before it."""
    spans = [(a, b if b == piece.samples else max(b - _LAG, a + 1)) for a, b, _ in piece.regions]
    ranges = (
        np.arange(start // SAMPLES_PER_POSITION, math.ceil(end / SAMPLES_PER_POSITION))
        for start, end in spans or [(0, piece.samples)]
    )
    return np.unique(np.concatenate(list(ranges)))


def _in_one_run(positions: np.ndarray, attention: np.ndarray) -> tuple[int, int]:
    """A word that reaches across a pause belongs on the side where it is listened to most."""
    cuts = [0, *(np.flatnonzero(np.diff(positions) > _PAUSE_POSITIONS) + 1), len(positions)]
    first, last = max(pairwise(cuts), key=lambda run: attention[slice(*run)].clip(0).sum())
    return int(positions[first]), int(positions[last - 1]) + 1


def _seconds(position: int, piece: Piece) -> float:
    sample = min(position * SAMPLES_PER_POSITION, piece.samples)
    return round((piece.start + sample) / SAMPLE_RATE, 3)
