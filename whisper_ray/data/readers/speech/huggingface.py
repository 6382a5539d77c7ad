"""Hugging Face datasets that hold their audio: Parquet shards, and `save_to_disk`'s Arrow files."""

import re
from collections.abc import Iterator
from itertools import zip_longest

import pyarrow as pa

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.search import shards_among
from whisper_ray.data.readers.speech.embedded import Sample, measured, read_samples
from whisper_ray.data.readers.tables import columnar
from whisper_ray.data.rows import Record
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate

_AUDIO_NAME = re.compile("audio|sound|speech|wav|flac|mp3|ogg|opus|bytes", re.IGNORECASE)


class HuggingFace(Reader):
    """A shard that names its audio, and does not hold it, is left to `ClipTable`."""

    implies_task = False

    def find(self, names: list[str]) -> list[str]:
        return shards_among(names)

    def claims(self, file: Location) -> bool:
        return bool(_audio_column(file, self.data))

    def read(self, file: Location) -> Iterator[Record]:
        return read_samples(file, _samples(file, _audio_column(file, self.data)), self.data)


def _audio_column(file: Location, data: DataConfig) -> str:
    """The one that holds audio itself, and not its path. Empty if there is none."""
    if not columnar.is_columnar(file):
        return ""
    for field in columnar.schema_of(file):
        parts = {p.name: p.type for p in field.type} if pa.types.is_struct(field.type) else {}
        if (data.audio_column or field.name).lower() != field.name.lower():
            continue
        if "array" in parts:
            raise UserError(
                f"{file} holds decoded samples in its column {field.name}. Save the dataset again "
                f'after .cast_column("{field.name}", datasets.Audio()), which is far smaller too.'
            )
        may_be_audio = field.name != "image" if parts else _AUDIO_NAME.search(field.name)
        holds_bytes = "binary" in str(parts.get("bytes", "" if parts else field.type))
        if holds_bytes and (may_be_audio or data.audio_column):
            return "" if "path" in parts and _is_on_disk(file, field.name, data) else field.name
    return ""


def _is_on_disk(file: Location, column: str, data: DataConfig) -> bool:
    """Loose files shuffle freely, so they are preferred where the first row's is there."""
    if not (path := columnar.first_cell(file, f"{column}.path")):
        return False
    roots = [locate(data.audio_root)] if data.audio_root else [file.parent, file.parent / "clips"]
    return any((root / path).is_file() for root in roots)


def _samples(file: Location, column: str) -> Iterator[Sample]:
    line = 0
    for number, block in enumerate(columnar.blocks(file)):
        contents = columnar.contents_of(block.table[column])
        rows = columnar.as_rows(file, block.table.drop_columns(column)) or [{}] * len(contents)
        parts, name = block.table.select([column]).flatten(), f"{column}.path"
        paths = parts[name].to_pylist() if name in parts.column_names else []
        for row, (cells, path) in enumerate(zip_longest(rows, paths)):
            line += 1
            name, content = path or f"{file.stem}:{line}", contents[row].as_py()
            if content is None:
                sound = None
            elif block.offset_of:
                sound = measured(line, name, content, block.offset_of(contents, row))
            else:
                sound = measured(line, name, content, row, block=number, column=column)
            yield Sample(line, cells | {"path": name}, sound)
