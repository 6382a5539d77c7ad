"""What the decoder reads of each window, and what it must write."""

from typing import NamedTuple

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
