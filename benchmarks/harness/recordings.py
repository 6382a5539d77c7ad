"""Joins clips into a long recording whose truth is known."""

from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE

_FRAME = SAMPLE_RATE // 50


def join_with_gaps(
    clips: Sequence[dict[str, Any]], sounds: Path, minutes: float, file: Path
) -> list[dict[str, Any]]:
    """Until the recording is so long. Each gap lasts 0.2 to 20 s."""
    return _join(cycle(clips), sounds, file, lambda random: random.uniform(0.2, 20), minutes)


def join_clips(clips: Sequence[dict[str, Any]], sounds: Path, file: Path) -> list[dict[str, Any]]:
    """Each once. As in a talk, most gaps are short: they last 0.2 to 10 s, and half under 1.5 s."""
    return _join(clips, sounds, file, lambda random: 0.2 * 50 ** random.random_sample(), np.inf)


def _join(
    clips: Iterable[dict[str, Any]],
    sounds: Path,
    file: Path,
    gap: Callable[[np.random.RandomState], float],
    minutes: float,
) -> list[dict[str, Any]]:
    """Each gap is silence or one of the sounds.

    It gives the clips that it used, with the seconds of their `span`, and of their speech's
    `onset` and `offset`.
    """
    random, used = np.random.RandomState(0), []
    noises = [audio.load(str(path)) for path in sorted(sounds.iterdir())]
    with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1) as recording:
        for clip in clips:
            if recording.frames >= 60 * minutes * SAMPLE_RATE:
                break
            noise = noises[random.randint(len(noises))] * random.randint(2)
            recording.write(np.resize(noise, int(gap(random) * SAMPLE_RATE)).clip(-1, 1))
            at, sound = recording.frames / SAMPLE_RATE, audio.load(clip["audio"])
            recording.write(sound.clip(-1, 1))
            end = recording.frames / SAMPLE_RATE
            edges = {"onset": at + _onset(sound), "offset": end - _onset(sound[::-1])}
            used.append(clip | {"span": (at, end)} | edges)
    return used


def _onset(sound: np.ndarray) -> float:
    """The first 0.1 s that stays within 20 dB of the loudest. It shares no code with `predict`."""
    levels = sound[: len(sound) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    lasting = np.lib.stride_tricks.sliding_window_view(levels, 5).min(axis=1)
    return float(np.argmax(lasting >= lasting.max() / 10) * _FRAME / SAMPLE_RATE)
