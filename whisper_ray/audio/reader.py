"""Reads one part of a file, with whichever decoder can read all of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from soundfile import SoundFile

from whisper_ray.audio import ffmpeg, libsndfile, phase
from whisper_ray.audio.blocks import (
    SAMPLE_RATE,
    Block,
    Fault,
    Loss,
    Require,
    UndecodableError,
    Waveform,
    at_16_khz,
    describe,
    joined,
    mono_or_stereo,
)
from whisper_ray.audio.containers import Part

LENGTH_TOLERANCE = SAMPLE_RATE // 10  # decoders differ by a frame or two of padding

_LEAD_IN_S = 0.4  # after a seek, a lossy decoder and the resampler need a moment to settle
_TAIL_S = 0.05


class Decoded(NamedTuple):
    sound: Waveform
    losses: list[Loss]

    def intact(self) -> Waveform:
        if self.losses:
            raise UndecodableError(describe(self.losses))
        return self.sound


@dataclass(frozen=True)
class Reader:
    file: BinaryIO
    part: Part
    require: Require
    checkpoints: Sequence[ffmpeg.Position] = ()

    def settled(self) -> "Reader":
        """With no doubt left about the part's fault."""
        if self.part.fault != "in doubt":
            return self
        return replace(self, part=self.part._replace(fault=self._find_fault()))

    def measure(self) -> tuple[int, list[Loss], Sequence[ffmpeg.Position]]:
        """Its length, the losses that were come upon, and checkpoints if it needs them."""
        stated, decoder = _length_of(self._open()), self._decoder()
        if stated and self.part.fault != "damaged":
            return stated, self._early_end(stated, stated), ()
        length = sum(map(len, at_16_khz(mono_or_stereo(decoder.blocks(), None))))
        checkpoints = () if decoder.can_seek and self.part.end is None else decoder.checkpoints
        if stated:  # its header is right, and what is lost is told when it is read
            return stated, [], checkpoints
        return length, decoder.losses + self._early_end(length, stated), checkpoints

    def read(self, start: int, length: int | None, channel: int | None) -> Decoded:
        """Without a `length`, all of it."""
        stated = _length_of(sound := self._open())
        seeks = start / SAMPLE_RATE > _LEAD_IN_S
        # libsndfile drops bad frames, shifting what follows. It complains of a seek in an mp3.
        if sound and self.part.fault != "damaged" and not (seeks and sound.format == "MP3"):
            with sound, suppress(UndecodableError):  # it also gives up on some valid Opus files
                samples = _read(partial(libsndfile.read_blocks, sound), start, length, channel)
                if len(samples) >= min(length or stated, stated - start) - LENGTH_TOLERANCE:
                    return self._with_losses(samples, [], start, length, stated)
        decoder = self._decoder()
        samples = _read(decoder.blocks, start, length, channel)
        return self._with_losses(samples, decoder.losses, start, length, stated)

    def _with_losses(
        self, sound: Waveform, losses: list[Loss], start: int, length: int | None, stated: int
    ) -> Decoded:
        if length is None or len(sound) < length - LENGTH_TOLERANCE:
            losses = losses + self._early_end(start + len(sound), stated)
        begin, end = start / SAMPLE_RATE, (start + (length or math.inf)) / SAMPLE_RATE
        return Decoded(sound, [loss for loss in losses if loss.start < end and loss.end >= begin])

    def _early_end(self, length: int, stated: int) -> list[Loss]:
        is_early = self.part.fault == "cut short" or length < stated - LENGTH_TOLERANCE
        return [Loss(length / SAMPLE_RATE)] if is_early else []

    def _find_fault(self) -> Fault:
        """By what FFmpeg makes of it. Most often it is only a tag that follows the sound."""
        if not (stated := _length_of(self._open())):
            return ""
        least, most = ((stated + sign * LENGTH_TOLERANCE) / SAMPLE_RATE for sign in (-1, 1))
        decoder = self._decoder()
        with suppress(UndecodableError):
            if any(decoder.at.good_seconds > most for _ in decoder.blocks()):
                return "longer"
        gaps = (loss for loss in decoder.losses if loss.end < math.inf)
        return "damaged" if any(gap.start < least for gap in gaps) else ""

    def _open(self) -> SoundFile | None:
        """None unless its header can be trusted."""
        if self.part.fault == "longer" or not (sound := libsndfile.open_sound(self.file)):
            return None
        self.require(sound.frames / sound.samplerate, sound.samplerate, sound.channels)
        return sound

    def _decoder(self) -> ffmpeg.Decoder:
        return ffmpeg.Decoder(self.file, self.part.fault, self.require, self.checkpoints)


def _length_of(sound: SoundFile | None) -> int:
    return round(int(sound.frames) * SAMPLE_RATE / int(sound.samplerate)) if sound else 0


def _read(
    source: Callable[[float, float], Iterator[Block]],
    start: int,
    length: int | None,
    channel: int | None,
) -> Waveform:
    def blocks(begin: float, end: float) -> Iterator[Block]:
        return mono_or_stereo(source(max(begin - _LEAD_IN_S, 0), end + _TAIL_S), channel)

    if length is None:
        return joined(at_16_khz(phase.in_phase(blocks(0, math.inf))))
    begin, end = start / SAMPLE_RATE, (start + length) / SAMPLE_RATE
    found = list(blocks(begin, end))
    if phase.is_suspect(found):
        around = list(blocks(begin - begin % phase.WINDOW_S, end + -end % phase.WINDOW_S))
        if phase.is_opposite(around):
            found = list(phase.in_phase(around))
    return _from(found, start)[:length]


def _from(blocks: Sequence[Block], start: int) -> Waveform:
    skipped = start - round(blocks[0].first * SAMPLE_RATE / blocks[0].rate) if blocks else 0
    return np.pad(joined(at_16_khz(blocks)), (max(-skipped, 0), 0))[max(skipped, 0) :]
