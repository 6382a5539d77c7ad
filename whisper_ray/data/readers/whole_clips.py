"""Audio that a shard holds is read whole. Its rows' times, if they have any, are pointed out."""

from collections.abc import Iterator
from itertools import chain, islice

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record
from whisper_ray.data.readers.embedded import Embedded, with_embedded_audio
from whisper_ray.data.readers.table import flattened
from whisper_ray.data.readers.time_columns import TimeColumns, looks_like_a_time
from whisper_ray.locations import Location


def read_whole_clips(
    file: Location, rows: Iterator[Embedded], data: DataConfig
) -> Iterator[Record]:
    first = list(islice(rows, 8))
    yield from with_embedded_audio(file, chain(first, rows), data)
    columns = TimeColumns(file, data)
    sample = (flattened(cells).items() for _, cells, _ in first)
    columns.learn([{k: v for k, v in cells if looks_like_a_time(k)} for cells in sample])
    if not data.whole_files and (names := columns.names(durations=False)):
        yield Note(
            f"Audio inside a shard is read whole, so {', '.join(names[:8])} will not cut it. "
            "Set data.whole_files=true to say that this is right."
        )
