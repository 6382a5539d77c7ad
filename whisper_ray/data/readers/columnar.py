"""Reads Parquet and Arrow files a block at a time."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from whisper_ray.errors import UserError
from whisper_ray.locations import Location

LARGEST_GROUP_BYTES = 4 * 2**30
_PARQUET, _ARROW_STREAM, _ARROW_FILE = b"PAR1", b"\xff\xff\xff\xff", b"ARROW1\0\0"


class Block(NamedTuple):
    number: int
    table: pa.Table
    offset_of: Callable[[pa.ChunkedArray, int], int] | None
    """Where a value lies in the file. Arrow keeps values as they are, and Parquet does not."""


def _start(path: Location) -> bytes:
    try:
        with path.open("rb") as file:
            return bytes(file.read(8))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}. Check the path.") from None


def is_columnar(path: Location) -> bool:
    return _start(path).startswith((_PARQUET, _ARROW_STREAM, _ARROW_FILE))


@contextmanager
def _opened(path: Location) -> Iterator[Any]:
    """A `ParquetFile`, or a file at the start of an Arrow stream."""
    import pyarrow.parquet

    start = _start(path)
    try:
        with path.open("rb") as file:
            file.seek(len(_ARROW_FILE) * (start == _ARROW_FILE))
            yield pyarrow.parquet.ParquetFile(file) if start.startswith(_PARQUET) else file
    except (pa.ArrowException, OSError, UnicodeError, EOFError) as error:
        kind = "Parquet" if start.startswith(_PARQUET) else "Arrow"
        raise UserError(f"{path} is a damaged {kind} file ({error}). Copy it again.") from None


def schema_of(path: Location) -> pa.Schema:
    with _opened(path) as file:
        return getattr(file, "schema_arrow", None) or pa.ipc.open_stream(file).schema


def first_cell(path: Location, column: str) -> Any:
    """Of a Parquet file's nested column, such as `audio.path`."""
    with _opened(path) as file:
        if not getattr(file, "num_row_groups", 0):
            return None
        cells = file.read_row_group(0, [column]).flatten()[column]
        return cells[0].as_py() if len(cells) else None


def rows(path: Location) -> Iterator[tuple[int, Any]]:
    with _opened(path) as file:
        if hasattr(file, "iter_batches"):
            _refuse_huge_groups(path, file)
            batches = file.iter_batches(batch_size=1024)
        else:
            batches = pa.ipc.open_stream(file)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def blocks(path: Location) -> Iterator[Block]:
    with _opened(path) as file:
        if not hasattr(file, "read_row_group"):
            yield from _arrow_blocks(path, file)
            return
        _refuse_huge_groups(path, file)
        for number in range(file.num_row_groups):
            yield Block(number, file.read_row_group(number), None)


def _arrow_blocks(path: Location, file: Any) -> Iterator[Block]:
    messages = pa.ipc.MessageReader.open_stream(file)
    schema = pa.ipc.read_schema(messages.read_next_message())
    for number, message in enumerate(messages):
        offset_of = partial(_offset_in_file, path, message.body, file.tell())
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate(full=True)
        yield Block(number, pa.Table.from_batches([batch]), offset_of)


def _offset_in_file(path: Location, body: pa.Buffer, end: int, column: Any, row: int) -> int:
    """The column is a view of its message's `body`, which ends at `end` in the file."""
    (values,) = column.chunks
    _, offsets, content = values.buffers()
    width = "q" if values.type == pa.large_binary() else "i"
    (start,) = struct.unpack_from(width, offsets, (values.offset + row) * struct.calcsize(width))
    if content.size and not 0 <= content.address - body.address < body.size:
        raise UserError(f"{path} is compressed. Save it with save_to_disk, or as Parquet.")
    return int(end - body.size + content.address - body.address + start) if content.size else 0


def _refuse_huge_groups(path: Location, file: Any) -> None:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if (size := max((group.total_byte_size for group in groups), default=0)) > LARGEST_GROUP_BYTES:
        raise UserError(
            f"{path} has a row group of {size / 2**30:.1f} GiB, and the limit is "
            f"{LARGEST_GROUP_BYTES // 2**30}. Write it again with a smaller row_group_size."
        )


def contents_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The bytes of an audio column, which may be a struct of them and a path."""
    if not pa.types.is_struct(column.type):
        return column
    return column.flatten()[column.type.get_field_index("bytes")]
