"""Reads any common audio file as 16 kHz mono. The container is told by content, not by name."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

import xxhash

from whisper_ray.audio.blocks import SAMPLE_RATE, Loss, UndecodableError, Waveform, describe, joined
from whisper_ray.audio.containers import Part, parts_of
from whisper_ray.audio.ffmpeg import Position
from whisper_ray.audio.files import InMemory
from whisper_ray.audio.reader import LENGTH_TOLERANCE, Decoded, Reader
from whisper_ray.locations import CHUNK_BYTES, locate, seekable, with_retries

__all__ = [
    "LENGTH_TOLERANCE",
    "SAMPLE_RATE",
    "Decoded",
    "Loss",
    "UndecodableError",
    "Waveform",
    "describe",
]

LONGEST_HOURS = 24
LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 1_000, 768_000, 64
ANY_SIZE_MINUTES, FEWEST_BYTES_A_SECOND = 30, 250  # for 48 kHz stereo, or less
# fmt: off
SUFFIXES = frozenset((
    ".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".webm", ".sph", ".aiff",
    ".aif", ".au", ".caf", ".amr", ".wma", ".3gp", ".mp4", ".mka", ".mkv", ".mov",
))
# fmt: on

_STREAMED_BYTES = 2**22  # in one request


class Span(NamedTuple):
    """Where a part of a file lies in its sound, and how to seek in it."""

    part: Part = Part()
    start: int = 0
    checkpoints: Sequence[Position] = ()


Layout = Sequence[Span]
ORDINARY: Layout = (Span(),)


class Measures(NamedTuple):
    length: int  # in samples at 16 kHz
    digest: int  # of all the file's bytes
    layout: Layout
    losses: list[Loss]
    """Those that measuring came upon. Decoding can find more."""


def measure(path: str) -> Measures:
    """A clip is read once, which on a bucket is one request. A larger file is streamed."""
    location = locate(path)

    def read_if_small() -> bytes | None:
        with location.open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            return bytes(file.read()) if size <= CHUNK_BYTES else None

    if (content := with_retries(read_if_small, location)) is not None:
        return measure_bytes(content)
    return _measure_streamed(path)._replace(digest=digest_of(path))


def measure_bytes(content: bytes) -> Measures:
    return _measure(InMemory(content), _digest([content]))


def count_samples(path: str, is_long: bool = False) -> int:
    """The length at 16 kHz: from the header if that can be trusted, else by decoding."""
    return (_measure_streamed(path) if is_long else measure(path)).length


def digest_of(path: str) -> int:
    """Of all the file's bytes, as a signed 64-bit number."""
    location = locate(path)

    def read() -> int:
        with location.open("rb") as file:
            return _digest(iter(partial(file.read, CHUNK_BYTES), b""))

    return with_retries(read, location)


def load(path: str) -> Waveform:
    # Reading and decoding are kept apart, so that an outage is never taken for a bad file.
    location = locate(path)
    return decode(with_retries(location.read_bytes, location))


def decode(content: bytes) -> Waveform:
    """A file that has lost any of its sound is refused."""
    return read_bytes(content).intact()


def load_part(path: str, start: int, length: int, channel: int | None = None) -> Waveform:
    """For many parts of one file, `measure` it once and call `read_part`."""
    return read_part(path, measure(path).layout, start, length, channel).intact()


def read_bytes(content: bytes) -> Decoded:
    """All that can be decoded. Silence stands for what is lost, so later times are right."""
    file, read, start = InMemory(content), list[tuple[int, Decoded]](), 0
    for part in parts_of(file):
        reader = _reader(file, len(content), Span(part, start)).settled()
        read.append((start, decoded := reader.read(0, None, None)))
        start += len(decoded.sound)
    return _in_a_row(read)


def read_part(
    path: str, layout: Layout, start: int, length: int, channel: int | None = None
) -> Decoded:
    """By seeking. `start` and `length` are at 16 kHz, and channels count from 0."""
    location, ends = locate(path), [*(span.start for span in layout[1:]), math.inf]

    def read() -> Iterator[tuple[int, Decoded]]:
        with seekable(location) as file:
            size = file.seek(0, io.SEEK_END)
            for span, end in zip(layout, ends, strict=True):
                if (first := max(start, span.start)) < (last := min(start + length, end)):
                    stretch = first - span.start, int(last) - first
                    yield span.start, _reader(file, size, span).read(*stretch, channel)

    return _in_a_row(with_retries(lambda: list(read()), location))


def _in_a_row(read: list[tuple[int, Decoded]]) -> Decoded:
    losses = [loss.later(start) for start, each in read for loss in each.losses]
    sounds = [each.sound for _, each in read]
    return Decoded(sounds[0] if len(sounds) == 1 else joined(sounds), losses)


def _digest(chunks: Iterable[bytes]) -> int:
    digest = xxhash.xxh3_64()
    for chunk in chunks:
        digest.update(chunk)
    return int.from_bytes(digest.digest(), signed=True)


def _measure_streamed(path: str) -> Measures:
    """Without its digest."""
    location = locate(path)

    def read() -> Measures:
        with seekable(location) as file:
            return _measure(io.BufferedReader(file, _STREAMED_BYTES), digest=0)

    return with_retries(read, location)


def _measure(file: BinaryIO, digest: int) -> Measures:
    size, length, layout, losses = file.seek(0, io.SEEK_END), 0, list[Span](), list[Loss]()
    for part in parts_of(file) if size else ():
        reader = _reader(file, size, Span(part, length)).settled()
        samples, lost, checkpoints = reader.measure()
        layout.append(Span(reader.part, length, checkpoints))
        losses += (loss.later(length) for loss in lost)
        length += samples
    return Measures(length, digest, tuple(layout), losses)


def _reader(file: BinaryIO, size: int, span: Span) -> Reader:
    require = partial(_require_within_limits, size, span.start / SAMPLE_RATE)
    return Reader(span.part.of(file), span.part, require, span.checkpoints)


def _require_within_limits(
    size: int, earlier: float, seconds: float, rate: int, channels: int
) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise UndecodableError(
            f"its sample rate is {rate:,} Hz, and the limits are {LOWEST_RATE:,} and "
            f"{HIGHEST_RATE:,} Hz"
        )
    if channels > MOST_CHANNELS:
        raise UndecodableError(f"it has {channels:,} channels, and the limit is {MOST_CHANNELS}")
    if (seconds := earlier + seconds) > 3600 * LONGEST_HOURS:
        raise UndecodableError(f"it lasts over {LONGEST_HOURS} hours, which is the limit")
    longest = max(60 * ANY_SIZE_MINUTES, size / FEWEST_BYTES_A_SECOND)
    if seconds > (longest := longest / max(rate * channels / 96_000, 1)):
        raise UndecodableError(
            f"it lasts over {longest:,.0f} s, which is the limit for a file of {size:,} bytes"
        )
