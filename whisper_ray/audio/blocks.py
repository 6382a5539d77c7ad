"""What the decoders give, and how it becomes 16 kHz mono."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from whisper_ray.errors import counted

SAMPLE_RATE = 16_000

Waveform = NDArray[np.float32]
Fault = Literal["", "cut short", "damaged", "longer", "in doubt"]
"""Longer, that is, than libsndfile would read. Decoding settles a doubt."""
Require = Callable[[float, int, int], None]
"""It is told a sound's seconds, rate and channels, and raises if they are past a limit."""


class UndecodableError(Exception):
    """The bytes were read, and are not audio. Unlike an I/O error, this never passes."""


class Block(NamedTuple):
    channels: Waveform  # frames by channels
    rate: int
    first: int  # frame


class Loss(NamedTuple):
    """Seconds that a file should hold, and does not. A file that is cut short has no `end`."""

    start: float
    end: float = math.inf
    is_bad_frame: bool = False

    def later(self, samples: int) -> "Loss":
        seconds = samples / SAMPLE_RATE
        return self._replace(start=self.start + seconds, end=self.end + seconds)


def describe(losses: Sequence[Loss]) -> str:
    gaps = [loss for loss in losses if loss.end < math.inf]
    faults = [f"is cut short at {loss.start:.1f} s" for loss in losses if loss.end == math.inf][:1]
    if gaps:
        more = f" and in {counted(len(gaps) - 1, 'more place')}" if gaps[1:] else ""
        lost = sum(gap.end - gap.start for gap in gaps)
        faults.insert(0, f"is damaged at {gaps[0].start:.1f} s{more}, losing {lost:.2f} s")
    return f"it {', and '.join(faults)}" if faults else ""


def in_seconds(blocks: Iterable[Block]) -> Iterator[Block]:
    """Copies, cut and joined so that each ends on a whole second."""
    pieces = (
        Block(channels[max(at, 0) : at + rate], rate, first + max(at, 0))
        for channels, rate, first in blocks
        for at in range(-(first % rate), len(channels), rate)
    )
    for _, group in groupby(pieces, lambda b: (b.first // b.rate, b.rate, b.channels.shape[1])):
        second = list(group)
        yield second[0]._replace(channels=np.concatenate([piece.channels for piece in second]))


def mono_or_stereo(blocks: Iterable[Block], channel: int | None) -> Iterator[Block]:
    """The chosen channel, or else the mean of more than two. Stereo waits for its phase check."""
    for block in blocks:
        count = block.channels.shape[1]
        if (channel or 0) >= count:
            raise UndecodableError(f"it has only {counted(count, 'channel')}")
        if channel is not None:
            block = block._replace(channels=block.channels[:, [channel]])
        elif count > 2:
            block = block._replace(channels=_mean(block.channels)[:, None])
        if not np.isfinite(block.channels).all():
            raise UndecodableError("it holds samples that are not numbers")
        yield block


def at_16_khz(blocks: Iterable[Block]) -> Iterator[Waveform]:
    for rate, run in groupby(blocks, lambda block: block.rate):
        sounds = (_mean(block.channels) for block in run)
        if rate == SAMPLE_RATE:
            yield from sounds
        else:
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            yield from (resampler.resample_chunk(np.ascontiguousarray(each)) for each in sounds)
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def joined(sounds: Iterable[Waveform]) -> Waveform:
    return np.concatenate([np.zeros(0, np.float32), *sounds])


def _mean(channels: Waveform) -> Waveform:
    # Column by column, which is many times faster than a mean along so short an axis.
    count = channels.shape[1]
    return channels[:, 0] if count == 1 else reduce(np.add, channels.T) / count
