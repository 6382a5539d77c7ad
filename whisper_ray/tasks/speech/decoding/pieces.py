"""Finds the speech in a recording, and cuts it at pauses into pieces that fit a window."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.audio.vad import FRAME_SAMPLES, speech_probabilities

_BEGINS, _GOES_ON, _SURE = 0.5, 0.3, 0.9  # probabilities of speech
_FEWEST_FRAMES, _FEWEST_SURE_FRAMES = 4, 6  # a click or a chirp has fewer
_MARGIN = SAMPLE_RATE * 3 // 10
_LONGEST_PAUSE = 2 * SAMPLE_RATE  # inside a piece
_PAUSE_FRAMES = 9
_LEAST_SHARE = 6  # a cut leaves at least that part of a window, for a sliver has no context


class Region(NamedTuple):
    """Of speech, in samples."""

    start: int
    end: int
    is_sure: bool


@dataclass(frozen=True)
class Piece:
    start: int
    """In its recording."""
    samples: int
    speech: np.ndarray
    """The probability of speech in each of its frames."""

    @classmethod
    def of(cls, sound: Waveform, uses_vad: bool, start: int = 0) -> "Piece":
        frames = -(-len(sound) // FRAME_SAMPLES)
        heard = speech_probabilities(sound) if uses_vad and frames else np.ones(frames, np.float32)
        return cls(start, len(sound), heard)

    def between(self, first: int, last: int) -> "Piece":
        frames = slice(first // FRAME_SAMPLES, -(-last // FRAME_SAMPLES))
        return Piece(self.start + first, last - first, self.speech[frames])

    @cached_property
    def regions(self) -> list[Region]:
        """From the piece's own start."""
        edges = np.flatnonzero(np.diff(self.speech >= _GOES_ON, prepend=False, append=False))
        return [
            Region(
                first * FRAME_SAMPLES,
                min(last * FRAME_SAMPLES, self.samples),
                bool((heard >= _SURE).sum() >= min(_FEWEST_SURE_FRAMES, len(self.speech))),
            )
            for first, last in edges.reshape(-1, 2).tolist()
            if ((heard := self.speech[first:last]) >= _BEGINS).sum()
            >= min(_FEWEST_FRAMES, len(self.speech))
        ]

    @property
    def is_sure(self) -> bool:
        return any(region.is_sure for region in self.regions)


def cut_at_pauses(sound: Waveform, whole: Piece, window: int) -> list[Piece]:
    """Each holds speech, and no long pause, in which a model would invent some."""
    spans: list[tuple[int, int]] = []
    for start, end in _with_margins(whole):
        while end - start > window:
            first, last = start + window // 2, min(start + window, end - window // _LEAST_SHARE)
            cut = first + quietest(sound[first:last], whole.between(first, last).speech)
            spans.append((start, start := cut))
        is_near = spans and start - spans[-1][1] <= _LONGEST_PAUSE - 2 * _MARGIN
        if is_near and end - spans[-1][0] <= window:
            start = spans.pop()[0]
        spans.append((start, end))
    return [whole.between(*span) for span in spans]


def _with_margins(whole: Piece) -> Iterator[tuple[int, int]]:
    """Neighbours that are close share the pause between them."""
    regions = whole.regions
    middles = [(a.end + b.start) // 2 for a, b in pairwise(regions)]
    for region, first, last in zip(regions, [0, *middles], [*middles, whole.samples], strict=False):
        yield max(region.start - _MARGIN, first), min(region.end + _MARGIN, last)


def quietest(sound: Waveform, speech: np.ndarray) -> int:
    """The sample at which a cut is least likely to fall in a word."""
    frames = sound[: len(sound) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    if len(frames) < _PAUSE_FRAMES:
        return len(sound) // 2
    levels = frames.std(axis=1)
    busy = speech[: len(frames)] + levels / max(levels.max(), 1e-9)
    first = int(np.convolve(busy, np.ones(_PAUSE_FRAMES), "valid").argmin())
    return (first + _PAUSE_FRAMES // 2) * FRAME_SAMPLES
