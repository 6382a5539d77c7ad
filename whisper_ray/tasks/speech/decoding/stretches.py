"""Reads a long recording five minutes at a time, so that memory does not grow with its length.

Each stretch is made alone, by any data task, and decoded by any worker.
"""

import numpy as np
import pyarrow.compute as pc

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.clip_audio import read_stretch
from whisper_ray.data.index import Index
from whisper_ray.data.types import Example
from whisper_ray.tasks.speech.decoding.pieces import Piece, quietest

STRETCH_SAMPLES = 300 * SAMPLE_RATE
_LEEWAY = 8 * SAMPLE_RATE  # on each side of an even cut, in which to find a pause


def count_stretches(index: Index) -> np.ndarray:
    """Of each row. Audio inside a table or an archive cannot be sought in, and is read whole."""
    counts = np.maximum(np.round(index.column("length") / STRETCH_SAMPLES), 1).astype(int)
    if index.has("at"):
        counts[np.asarray(pc.is_valid(index.table["at"]))] = 1
    return counts


def stretch_of(clip: Example, number: int, count: int, uses_vad: bool) -> tuple[int, audio.Decoded]:
    """With the sample at which it starts."""
    start, end = (_cut(clip, at, count, uses_vad) for at in (number, number + 1))
    # Only a read that runs into a file's end learns whether that was cut short.
    ends_file = number == count - 1 and clip.get("start") is None
    sound, losses = read_stretch(clip, start, end - start + SAMPLE_RATE * ends_file)
    return start, audio.Decoded(sound[: end - start], losses)


def _cut(clip: Example, number: int, count: int, uses_vad: bool) -> int:
    """The stretches on both sides read the very same samples for this, and so agree on it."""
    even = int(clip["length"] * number // count)
    if number in (0, count):
        return even
    sound = read_stretch(clip, even - _LEEWAY, 2 * _LEEWAY).sound
    return even - _LEEWAY + quietest(sound, Piece.of(sound, uses_vad).speech)
