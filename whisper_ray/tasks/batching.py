"""Turns lists of tokens into the arrays of a pass."""

from collections.abc import Sequence

import numpy as np

from whisper_ray.tasks.base import Batch, Shape

Tokens = Sequence[int]


def pad(rows: Sequence[Tokens], value: int) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), value, np.int64)
    for line, row in zip(array, rows, strict=True):
        line[: len(row)] = row
    return array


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


def blank_pass(shape: Shape, **sources: np.ndarray) -> Batch:
    """It has this shape, and no weight in the loss."""
    return Batch(sources | teacher_forcing([[0] * shape.target] * shape.rows, 0), 0, 0)
