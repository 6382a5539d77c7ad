"""What tar, Parquet and Arrow files that hold their own audio have in common."""

from collections.abc import Iterator
from itertools import chain, islice, tee
from typing import Any, NamedTuple

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.audio_paths import with_audio
from whisper_ray.data.readers.speech.manifest import as_clips, clip_columns
from whisper_ray.data.readers.tables.table import Table, flattened
from whisper_ray.data.readers.tables.time_columns import TimeColumns, looks_like_a_time
from whisper_ray.data.rows import Clip, Embedded, Note, Record, Reject
from whisper_ray.locations import Location


class Sample(NamedTuple):
    line: int
    cells: dict[str, Any]  # all but the audio, with its name as `path`
    sound: Embedded | Reject | None  # None if the row has a path in place of bytes


def measured(line: int, name: str, content: bytes, at: int, **parquet: Any) -> Embedded | Reject:
    """Now, while the bytes are at hand."""
    try:
        return Embedded(audio.measure_bytes(content), at, len(content), **parquet)
    except audio.UndecodableError as error:
        return Reject(line, "undecodable", f"{name} cannot be decoded ({error})")


def read_samples(file: Location, samples: Iterator[Sample], data: DataConfig) -> Iterator[Record]:
    """Each is read whole. Their times, if they have any, are pointed out."""
    first = list(islice(samples, 8))
    yield from with_audio(_clips(file, chain(first, samples), data), [file.parent], data)
    columns, rows = TimeColumns(file, data), (flattened(sample.cells) for sample in first)
    columns.learn([{k: v for k, v in row.items() if looks_like_a_time(k)} for row in rows])
    if not data.whole_files and (names := columns.names(durations=False)):
        yield Note(
            f"Audio inside a shard is read whole, so {', '.join(names[:8])} will not cut it. "
            "Set data.whole_files=true to say that this is right."
        )


def _clips(file: Location, samples: Iterator[Sample], data: DataConfig) -> Iterator[Record]:
    samples, ahead = tee(samples)
    table = Table(file, clip_columns(data), data.model_copy(update={"audio_column": None}))
    rows = table.from_objects(
        (line, cells | {"path": cells.get("path", "")}) for line, cells, _ in ahead
    )
    for record, (_, _, sound) in zip(as_clips(file, rows), samples, strict=True):
        if isinstance(record, Clip) and isinstance(sound, Embedded):
            record.audio, record.embedded = str(file), sound
        yield sound if isinstance(sound, Reject) else record
