"""Hugging Face datasets that hold their audio: Parquet shards, and `save_to_disk`'s Arrow files."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers import columnar
from whisper_ray.data.readers.embedded import Embedded, measured
from whisper_ray.data.readers.whole_clips import read_whole_clips
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate

_AUDIO_NAME = re.compile("audio|sound|speech|wav|flac|mp3|ogg|opus|bytes", re.IGNORECASE)


def audio_column(file: Location, data: DataConfig) -> str | None:
    """The one that holds audio itself, and not its path."""
    if not columnar.is_columnar(file):
        return None
    for field in columnar.schema_of(file):
        parts = (
            {part.name: part.type for part in field.type} if pa.types.is_struct(field.type) else {}
        )
        if (data.audio_column or field.name).lower() != field.name.lower():
            continue
        if "array" in parts:
            raise UserError(
                f"{file} holds decoded samples in its column {field.name}. Save the dataset again "
                f'after .cast_column("{field.name}", datasets.Audio()), which is far smaller too.'
            )
        is_named = data.audio_column or (
            field.name != "image" if parts else _AUDIO_NAME.search(field.name)
        )
        if is_named and "binary" in str(parts.get("bytes", "" if parts else field.type)):
            return None if "path" in parts and _is_on_disk(file, field.name, data) else field.name
    return None


def _is_on_disk(file: Location, column: str, data: DataConfig) -> bool:
    """Loose files shuffle freely, so they are preferred where the first row's is there."""
    if not (path := columnar.first_cell(file, f"{column}.path")):
        return False
    roots = [locate(data.audio_root)] if data.audio_root else [file.parent, file.parent / "clips"]
    return any((root / path).is_file() for root in roots)


def read_huggingface(file: Location, data: DataConfig) -> Iterator[Record]:
    column = audio_column(file, data)
    assert column is not None
    return read_whole_clips(file, _rows(file, column), data)


def _rows(file: Location, column: str) -> Iterator[Embedded]:
    line = 0
    for block in columnar.blocks(file):
        contents, paths = columnar.contents_of(block.table[column]), _paths(block.table[column])
        for row, cells in enumerate(
            columnar.as_rows(file, block.table.drop_columns(column)) or [{}] * len(paths)
        ):
            line += 1
            name = paths[row] or f"{file.stem}:{line}"
            sound: dict[str, Any] | Reject = {}
            if contents[row].is_valid:
                content = contents[row].as_py()
                where = {"audio": str(file), "size": len(content)}
                if block.offset_of:
                    where["at"] = block.offset_of(contents, row)
                else:
                    where |= {"at": row, "block": block.number, "column": column}
                sound = measured(line, name, content, where)
            yield line, cells | {"path": name}, sound


def _paths(column: pa.ChunkedArray) -> list[str | None]:
    has_paths = pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0
    if not has_paths:
        return [None] * len(column)
    return list(column.flatten()[column.type.get_field_index("path")].to_pylist())
