"""What the formats that hold their own audio have in common."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers.clips import as_clips, clip_columns
from whisper_ray.data.readers.finder import with_audio
from whisper_ray.data.readers.table import read_objects
from whisper_ray.data.sound import columns_of
from whisper_ray.locations import Location

Embedded = tuple[int, dict[str, Any], dict[str, Any] | Reject]
"""A row's number, its other cells with its name as `path`, and where its audio is."""


def measured(
    line: int, name: str, content: bytes, where: dict[str, Any]
) -> dict[str, Any] | Reject:
    """Now, while the bytes are at hand."""
    try:
        return where | columns_of(audio.measure_bytes(content))
    except audio.UndecodableError as error:
        return Reject(line, "undecodable", f"{name} cannot be decoded ({error})")


def with_embedded_audio(
    file: Location, rows: Iterable[Embedded], data: DataConfig
) -> Iterator[Record]:
    sounds: deque[dict[str, Any] | Reject] = deque()

    def cells() -> Iterator[tuple[int, Any]]:
        for line, row, sound in rows:
            sounds.append(sound)
            yield line, row | {"path": row.get("path", "")}

    def clips() -> Iterator[Record]:
        by_path = data.model_copy(update={"audio_column": None})
        for record in as_clips(file, read_objects(file, cells(), clip_columns(data), by_path)):
            if isinstance(sound := sounds.popleft(), Reject):
                yield sound
            else:
                yield record | sound if isinstance(record, dict) else record

    return with_audio(clips(), [file.parent], data)  # a row may hold a path in place of bytes
