"""Reads any common audio file as 16 kHz mono. The container is told by content, not by name."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial, reduce
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
import xxhash
from numpy.typing import NDArray

from whisper_ray.locations import CHUNK_BYTES, RemotePath, locate, seekable, with_retries

SAMPLE_RATE = 16_000
LONGEST_HOURS = 24
# fmt: off
SUFFIXES = frozenset((
    ".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".webm", ".sph", ".aiff",
    ".aif", ".au", ".caf", ".amr", ".wma", ".3gp", ".mp4", ".mka", ".mkv", ".mov",
))
# fmt: on

_BLOCK_FRAMES = 2**20
_LEAD_IN_S = 0.4  # after a seek, a lossy decoder and the resampler need a moment to settle
_TAIL_S = 0.05

Waveform = NDArray[np.float32]


class UndecodableError(Exception):
    """The bytes were read, and are not audio. Unlike an I/O error, this never passes."""


class _Block(NamedTuple):
    channels: Waveform  # frames by channels
    rate: int
    first: int  # frame


class Measures(NamedTuple):
    length: int  # in samples at 16 kHz
    digest: int  # of all the file's bytes


def measure(path: str) -> Measures:
    """A clip is read once, which on a bucket is one request. A larger file is streamed."""
    location = locate(path)

    def read() -> Measures:
        with location.open("rb") as file:
            if len(content := file.read(CHUNK_BYTES)) < CHUNK_BYTES:
                return measure_bytes(content)
        with seekable(location) as file:
            return Measures(count_samples_in(file), digest_of(path))

    return with_retries(read, location)


def measure_bytes(content: bytes) -> Measures:
    return Measures(count_samples_in(io.BytesIO(content)), _digest([content]))


def digest_of(path: str) -> int:
    """Of all the file's bytes, as a signed 64-bit number."""
    location = locate(path)

    def read() -> int:
        with location.open("rb") as file:
            return _digest(iter(partial(file.read, CHUNK_BYTES), b""))

    return with_retries(read, location)


def _digest(chunks: Iterable[bytes]) -> int:
    digest = xxhash.xxh3_64()
    for chunk in chunks:
        digest.update(chunk)
    return int.from_bytes(digest.digest(), signed=True)


def count_samples(path: str, is_long: bool = False) -> int:
    """The length at 16 kHz: from the header if that can be trusted, else by decoding."""
    location = locate(path)

    def count() -> int:
        # One request for a whole clip costs less than the several that its header takes.
        if isinstance(location, RemotePath) and not is_long:
            return count_samples_in(io.BytesIO(location.read_bytes()))
        with seekable(location) as file:
            return count_samples_in(file)

    return with_retries(count, location)


def count_samples_in(file: BinaryIO) -> int:
    if not file.read(1):
        return 0
    if header := _open_with_libsndfile(file):
        with header:
            return round(header.frames * SAMPLE_RATE / header.samplerate)
    return sum(map(len, _at_16_khz(_from_ffmpeg(file, 0), None)))


def load(path: str) -> Waveform:
    # Reading and decoding are kept apart, so that an outage is never taken for a bad file.
    location = locate(path)
    return decode(with_retries(location.read_bytes, location))


def decode(data: bytes) -> Waveform:
    return _joined(_at_16_khz(_blocks(io.BytesIO(data), 0), None))


def load_part(path: str, start: int, length: int, channel: int | None = None) -> Waveform:
    """By seeking. `start` and `length` are at 16 kHz, and channels count from 0."""
    location = locate(path)
    begin, end = start / SAMPLE_RATE - _LEAD_IN_S, (start + length) / SAMPLE_RATE + _TAIL_S

    def read() -> list[_Block]:
        with seekable(location) as file, closing(_blocks(file, max(begin, 0), end)) as blocks:
            return list(blocks)

    if not (blocks := with_retries(read, location)):
        return _joined([])
    skipped = start - round(blocks[0].first * SAMPLE_RATE / blocks[0].rate)
    sound = _joined(_at_16_khz(blocks, channel))
    return np.pad(sound, (max(-skipped, 0), 0))[max(skipped, 0) :][:length]


def _joined(parts: Iterable[Waveform]) -> Waveform:
    return np.concatenate([np.zeros(0, np.float32), *parts])


def _at_16_khz(blocks: Iterable[_Block], channel: int | None) -> Iterator[Waveform]:
    resampler = None
    for channels, rate, first in blocks:
        _refuse_endless(first / rate)
        if (channel or 0) >= channels.shape[1]:
            raise UndecodableError(f"it has only {channels.shape[1]} channels")
        is_one = channel is not None or channels.shape[1] == 1
        # Column by column, which is many times faster than a mean along so short an axis.
        mono = channels[:, channel or 0] if is_one else reduce(np.add, channels.T) / len(channels.T)
        if not np.isfinite(mono).all():
            raise UndecodableError("it holds samples that are not numbers")
        if rate != SAMPLE_RATE:
            resampler = resampler or soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            mono = resampler.resample_chunk(np.ascontiguousarray(mono))
        yield mono
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _refuse_endless(seconds: float) -> None:
    if seconds > 3600 * LONGEST_HOURS:
        raise UndecodableError(f"it lasts over {LONGEST_HOURS} hours, which is the limit")


def _blocks(file: BinaryIO, begin: float, end: float = math.inf) -> Any:
    sound = _open_with_libsndfile(file)
    if not sound or (begin and sound.format == "MP3"):  # its mp3 decoder complains aloud of a seek
        yield from _from_ffmpeg(file, begin, end)
        return
    try:
        with sound:
            rate = sound.samplerate
            # On a whole second, where a frame of any rate falls on one of 16 kHz.
            at, last = min(int(begin) * rate, sound.frames), min(end * rate, sound.frames)
            if at:
                sound.seek(at)
            while at < last:
                count = math.ceil(min(_BLOCK_FRAMES, last - at))
                if not len(channels := sound.read(count, dtype="float32", always_2d=True)):
                    return
                yield _Block(channels, rate, at)
                at += len(channels)
    except soundfile.SoundFileError as error:
        raise UndecodableError(str(error)) from error


def _open_with_libsndfile(file: BinaryIO) -> soundfile.SoundFile | None:
    """None for what libsndfile cannot read, or does not know the length of."""
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.SoundFileError:
        return None
    has_length = 0 < sound.frames < 2**40  # streamed files leave it at zero or at its maximum
    if has_length and (sound.format != "MP3" or _is_true_mp3_length(file, sound)):
        _refuse_endless(sound.frames / sound.samplerate)
        return sound
    sound.close()
    return None


def _is_true_mp3_length(file: BinaryIO, sound: soundfile.SoundFile) -> bool:
    """An mp3 states its length only in a Xing or Info frame.

    Without one, libsndfile guesses from the first frame's bit rate, and stops reading there. The
    guess holds if that frame's header occurs about as often as the guess has frames.
    """
    position = file.tell()
    try:
        file.seek(0)
        tag = file.read(10)
        tag_bytes = 10 + sum(byte << 7 * at for at, byte in enumerate(reversed(tag[6:])))
        file.seek(tag_bytes if tag.startswith(b"ID3") else 0)
        start = file.read(64)
        if b"Xing" in start or b"Info" in start:
            return True
        if len(start) < 3 or sound.frames > 600 * sound.samplerate:  # too long to count each time
            return False
        frames = start + file.read()
    finally:
        file.seek(position)
    padded_or_not = (start[:2] + bytes([start[2] & ~2 | bit]) for bit in (0, 2))
    samples = sum(map(frames.count, padded_or_not)) * (1152 if sound.samplerate > 24_000 else 576)
    return bool(sound.frames - samples < 0.05 * sound.samplerate)


def _from_ffmpeg(file: BinaryIO, begin: float, end: float = math.inf) -> Iterator[_Block]:
    import av

    file.seek(0)
    try:
        # No protocols: a playlist that poses as audio must not make FFmpeg open anything else.
        with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.audio:
                raise UndecodableError("it has no audio track")
            _refuse_endless((container.duration or 0) / av.time_base)
            stream, to_float = container.streams.audio[0], av.AudioResampler(format="fltp")
            origin, at = stream.start_time or 0, None if begin else 0
            if begin:
                container.seek(origin + int(begin / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                for part in to_float.resample(frame):
                    rate, channels = part.sample_rate, part.to_ndarray().T
                    if at is None:
                        at = round(((frame.pts or origin) - origin) * stream.time_base * rate)
                    if at > end * rate:
                        return
                    if at + len(channels) > begin * rate:
                        yield _Block(channels, rate, at)
                    at += len(channels)
    except (av.FFmpegError, ValueError, OSError) as error:
        raise UndecodableError(getattr(error, "strerror", None) or str(error)) from error
