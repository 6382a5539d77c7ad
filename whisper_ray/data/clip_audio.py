"""Fetches and decodes one row of a speech index, wherever its corpus keeps the audio."""

from collections.abc import Callable
from functools import lru_cache
from threading import Condition
from typing import Any

import pyarrow as pa
from cachetools import LRUCache, cached

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.data.mix import WINDOW_BYTES
from whisper_ray.data.readers.tables.columnar import contents_of
from whisper_ray.data.types import Example, Skip
from whisper_ray.locations import locate, read_range, with_retries

Block = tuple[str, int, str]  # a Parquet file, one of its row groups, and the column


def load_sound(clip: Example) -> Waveform:
    """All of it, or an error: part of a sentence under its whole transcript teaches invention."""
    sound = _read(clip).intact()
    if not len(sound) or abs(len(sound) - clip["length"]) > audio.LENGTH_TOLERANCE:
        raise audio.UndecodableError(
            f"it decodes to {len(sound) / SAMPLE_RATE:.1f} s, "
            f"where its header gave {clip['length'] / SAMPLE_RATE:.1f} s"
        )
    return sound[: clip["length"]]


def recover_sound(clip: Example) -> audio.Decoded:
    """For a clip with no transcript: all that can be decoded, and what cannot."""
    sound, losses = _read(clip)
    if not len(sound):
        raise audio.UndecodableError(audio.describe(losses) or "it holds no sound")
    is_as_measured = len(sound) <= clip["length"] + audio.LENGTH_TOLERANCE
    return audio.Decoded(sound[: clip["length"]] if is_as_measured else sound, losses)


def read_stretch(clip: Example, start: int, length: int) -> audio.Decoded:
    """Part of a clip that has a file of its own, by seeking."""
    return _read(clip | {"start": (clip.get("start") or 0) + start, "length": length})


def skip_of(clip: Example, error: audio.UndecodableError) -> Skip:
    return Skip(clip["line"], clip["id"], f"it cannot be decoded ({error})", clip.get("file") or "")


def _read(clip: Example) -> audio.Decoded:
    if clip.get("start") is None and clip.get("channel") is None:
        return audio.read_bytes(_content(clip))
    path, start = clip["audio"], clip.get("start") or 0
    layout = _layout_of(path, clip["digest"]) if clip.get("irregular") else audio.ORDINARY
    return audio.read_part(path, layout, start, clip["length"], clip.get("channel"))


@lru_cache(2**10)
def _layout_of(path: str, digest: int) -> audio.Layout:
    """Once for all of a recording's segments. The digest is there to tell a changed file."""
    return audio.measure(path).layout


def _content(clip: Example) -> bytes:
    file = locate(clip["audio"])
    if clip.get("block") is not None:
        block = fetch_block((clip["audio"], clip["block"], clip["column"]))
        return bytes(block[clip["at"]].as_py())
    if clip.get("at") is not None:
        return with_retries(lambda: read_range(file, clip["at"], clip["size"]), file)
    return with_retries(file.read_bytes, file)


def read_block(block: Block) -> pa.ChunkedArray:
    import pyarrow.parquet

    path, group, column = block

    def read() -> pa.ChunkedArray:
        with locate(path).open("rb") as file:
            parquet = pyarrow.parquet.ParquetFile(file)
            return contents_of(parquet.read_row_group(group, [column], use_threads=False)[column])

    return with_retries(read, locate(path))


def recent_blocks(size_of: Callable[[Any], int] = lambda values: values.nbytes) -> LRUCache:
    """Room for the schedule's window, the one before and the one after, or for any three blocks."""
    return LRUCache(3 * WINDOW_BYTES, lambda value: min(size_of(value), WINDOW_BYTES))


fetch_block: Callable[[Block], Any] = cached(recent_blocks(), condition=Condition())(read_block)
"""Ray's data tasks replace it with one whose blocks they all share."""
