"""Turns lists of tokens into the arrays of a pass."""

from collections.abc import Sequence

import numpy as np

Tokens = Sequence[int]
UNSCORED = -100  # a label that only fills its array


def pad(rows: Sequence[Tokens], value: int) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), value, np.int64)
    for line, row in zip(array, rows, strict=True):
        line[: len(row)] = row
    return array


def padded_to(array: np.ndarray, length: int, value: int = 0) -> np.ndarray:
    """Along its last axis."""
    widths = [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])]
    return np.pad(array, widths, constant_values=value)


def standard_size(size: int, in_an_octave: int, least: int) -> int:
    """The next of a few sizes, so that passes often have one shape and can share a CUDA graph."""
    size = max(int(size), least)
    step = max(1, 2 ** (size.bit_length() - 1) // in_an_octave)
    return -(-size // step) * step


def teacher_forcing(labels: Sequence[Tokens], start: int) -> dict[str, np.ndarray]:
    """The decoder reads `start` and then the labels, and must write every label.

    Padding is told by position, never by value: Whisper pads with its end token.
    """
    width = max(1, *map(len, labels))
    scored = [row * width + at for row, tokens in enumerate(labels) for at in range(len(tokens))]
    return {
        "decoder_input_ids": pad([[start, *tokens[:-1]] for tokens in labels], start),
        "scored": np.array(scored, np.int64),
        "labels": np.array([token for tokens in labels for token in tokens], np.int64),
    }
