"""Joins clips into a long recording whose truth is known."""

from collections.abc import Sequence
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
    """Each gap lasts 0.2 to 20 s, and is silence or one of the sounds.

    It gives the clips that it used, with the seconds of their `span` and of their speech's `onset`.
    """
    random, used = np.random.RandomState(0), []
    noises = [audio.load(str(path)) for path in sorted(sounds.iterdir())]
    with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1) as recording:
        for clip in cycle(clips):
            if recording.frames >= 60 * minutes * SAMPLE_RATE:
                break
            noise = noises[random.randint(len(noises))] * random.randint(2)
            recording.write(
                np.resize(noise, int(random.uniform(0.2, 20) * SAMPLE_RATE)).clip(-1, 1)
            )
            at, sound = recording.frames / SAMPLE_RATE, audio.load(clip["audio"])
            recording.write(sound.clip(-1, 1))
            span = (at, recording.frames / SAMPLE_RATE)
            used.append(clip | {"span": span, "onset": at + _onset(sound)})
    return used


def _onset(sound: np.ndarray) -> float:
    """The first 0.1 s that stays within 20 dB of the loudest. It shares no code with `predict`."""
    levels = sound[: len(sound) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    lasting = np.lib.stride_tricks.sliding_window_view(levels, 5).min(axis=1)
    return float(np.argmax(lasting >= lasting.max() / 10) * _FRAME / SAMPLE_RATE)
