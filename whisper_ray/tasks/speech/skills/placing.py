"""Makes a window's sound as recordings have it: speech, with pauses and noise of any length."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.tasks.speech.skills.sounds import decibels, made_sound

_MARGIN = SAMPLE_RATE // 10  # kept around speech, for an onset too weak to be found
_SHORT_PAUSE = SAMPLE_RATE // 8  # the mean, in a window that ends with its last clip
_STEP = SAMPLE_RATE // 2  # in such a window's length, so that rows are often alike
_SHORTEST_NOISE = SAMPLE_RATE // 2
_PROMPT_START = 0.6  # the share of whole windows whose speech begins within a second
_SILENT, _PADDED = 0.05, 0.5  # of the windows with no speech


class Speech(NamedTuple):
    sound: Waveform
    start: int
    end: int

    @property
    def kept(self) -> tuple[int, int]:
        return max(self.start - _MARGIN, 0), min(self.end + _MARGIN, len(self.sound))


class Placed(NamedTuple):
    sound: Waveform
    samples: int
    """Of the window. Silence follows the sound."""
    spans: list[tuple[int, int]]
    """Of each clip's speech."""
    unfinished_at: int | None = None


def place(
    clips: Sequence[Speech],
    overhang: Speech | None,
    samples: int,
    may_shrink: bool,
    random: RandomState,
) -> Placed:
    """Each pause begins and ends with its neighbours' own silence, as far as that reaches."""
    free = samples - sum(last - first for first, last in (clip.kept for clip in clips))
    if overhang:
        heard = min(free, int((overhang.end - overhang.start) * random.uniform(0.1, 0.8)))
        overhang, free = (overhang, free - heard) if heard > 2 * _MARGIN else (None, free)
    pauses = _pauses(len(clips), free, may_shrink, random)
    sound, spans, at = np.zeros(samples, np.float32), [], 0
    if overhang:
        clips, pauses = [*clips, overhang], [*pauses, 0]
    for number, clip in enumerate(clips):
        (first, last), before, after = clip.kept, pauses[number], pauses[number + 1]
        offset = (at := at + before) - first  # of the clip's own first sample
        begin = max(first - (before // 2 if number else before), 0)
        part = clip.sound[begin : last + after // 2][: samples - offset - begin]
        sound[offset + begin : (filled := offset + begin + len(part))] = part
        spans.append((offset + clip.start, offset + clip.end))
        at += last - first
    if overhang:
        return Placed(sound, samples, spans[:-1], min(spans[-1][0], samples))
    if may_shrink:
        samples = min(samples, math.ceil(filled / _STEP) * _STEP)
    return Placed(sound[:filled], samples, spans)


def _pauses(count: int, free: int, may_shrink: bool, random: RandomState) -> list[int]:
    """One before each clip, and one after the last. Together they take no more than is free."""
    if may_shrink:
        pauses = random.exponential(_SHORT_PAUSE, count + 1)
        return (pauses * min(1, free / pauses.sum())).astype(int).tolist()
    pauses = random.dirichlet([0.5] * (count + 1)) * free  # most are short, and a few are long
    if random.random_sample() < _PROMPT_START:
        early = min(pauses[0], random.uniform(0, SAMPLE_RATE))
        pauses[[0, -1]] = early, pauses[-1] + pauses[0] - early
    return pauses.astype(int).tolist()


def with_noise(placed: Placed, random: RandomState) -> Placed:
    """Or else noise, and a low level, would only ever mean that there is no speech."""
    sound = np.pad(placed.sound, (0, placed.samples - len(placed.sound)))
    level = float(np.sqrt(np.mean(np.concatenate([sound[a:b] for a, b in placed.spans]) ** 2)))
    kind = random.choice(("between", "under", "quiet"))
    if kind == "quiet":
        return placed._replace(sound=placed.sound * decibels(random, -35, -10))
    noise = made_sound(len(sound), random) * level
    if kind == "under":
        return placed._replace(sound=sound + noise * decibels(random, -35, -15))
    last = len(sound) if placed.unfinished_at is None else placed.unfinished_at
    ends, starts = [0, *(b for _, b in placed.spans)], [*(a for a, _ in placed.spans), last]
    for begin, end in zip(np.add(ends, _MARGIN), np.subtract(starts, _MARGIN), strict=True):
        if end - begin > _SHORTEST_NOISE:
            sound[begin:end] += noise[begin:end] * decibels(random, -25, 0)
    return placed._replace(sound=sound)


def no_speech(samples: int, random: RandomState) -> Placed:
    if random.random_sample() < _SILENT:
        return Placed(np.zeros(0, np.float32), samples, [])
    length = samples
    if random.random_sample() < _PADDED:  # as a short recording is
        length = int(samples * random.uniform(0.3, 1) ** 2)
    return Placed(made_sound(length, random) * decibels(random, -60, -12), samples, [])
