"""What the decoder reads of each window, and what it must write."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whisper_ray.tasks.batching import pad
from whisper_ray.tasks.speech.vocabulary import Vocabulary

_NO_SPEECH_WEIGHT = 3  # such a window has two or three labels, where speech has a hundred


class Labels(NamedTuple):
    read: list[int]
    scored: list[tuple[int, int]]
    """Each place in `read`, and the token that must follow it."""
    language: tuple[int, int] | None = None
    """The same for the language's token, where that has a loss of its own."""


def for_speech(
    vocabulary: Vocabulary, prompt: list[int], written: list[int], holds_language: bool
) -> Labels:
    """A prompt is read, and never scored."""
    before = vocabulary.opening(prompt)
    read, scored = [*before, *written[:-1]], list(enumerate(written, len(before) - 1))
    if holds_language and vocabulary.languages:
        return Labels(read, scored[1:], scored[0])
    return Labels(read, scored)


def for_no_speech(
    vocabulary: Vocabulary, prompt: list[int], prefix: list[int], timestamps: bool
) -> Labels:
    """It says so where runtimes look, and when it is made to go on it writes nothing."""
    before = vocabulary.opening(prompt)
    read = [*before, *prefix, vocabulary.timestamp(0) if timestamps else vocabulary.no_timestamps]
    scored = [(len(before) - 1, vocabulary.no_speech), (len(read) - 1, vocabulary.end)]
    if timestamps and prefix:
        scored.append((len(read) - 2, read[-1]))
    return Labels(read, scored * _NO_SPEECH_WEIGHT)


def as_arrays(rows: Sequence[Labels], vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Places count through the whole pass."""
    read = pad([row.read for row in rows], vocabulary.start)

    def columns(of_rows: Sequence[Sequence[tuple[int, int]]]) -> np.ndarray:
        pairs = [
            (number * read.shape[1] + place, token)
            for number, row in enumerate(of_rows)
            for place, token in row
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    scored, labels = columns([row.scored for row in rows])
    inputs = {"decoder_input_ids": read, "scored": scored, "labels": labels}
    if (languages := columns([[row.language] if row.language else [] for row in rows])).size:
        first_tokens = np.array([*vocabulary.languages.values(), vocabulary.no_speech])
        inputs |= {"languages": languages, "first_tokens": first_tokens}
    return inputs
