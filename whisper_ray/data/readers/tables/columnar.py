"""Reads Parquet and Arrow files a block at a time."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.data.readers.files.textfile import LONGEST_LINE
from whisper_ray.data.readers.tables.delimited import MOST_COLUMNS, too_wide
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

LARGEST_GROUP_BYTES = 4 * 2**30
_PARQUET, _ARROW_STREAM, _ARROW_FILE = b"PAR1", b"\xff\xff\xff\xff", b"ARROW1\0\0"


class Block(NamedTuple):
    """A Parquet row group, or an Arrow record batch."""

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
        _refuse_huge_groups(path, file)
        cells = file.read_row_group(0, [column]).flatten()[column]
        return cells[0].as_py() if len(cells) else None


def rows(path: Location) -> Iterator[tuple[int, Any]]:
    """Each as a dict, with its number from 1."""
    with _opened(path) as file:
        if hasattr(file, "iter_batches"):
            _refuse_huge_groups(path, file)
            batches = file.iter_batches(batch_size=1024)
        else:
            batches = pa.ipc.open_stream(file)
        pieces = (b.slice(at, 1024) for b in batches for at in range(0, b.num_rows, 1024))
        yield from enumerate((row for piece in pieces for row in as_rows(path, piece)), 1)


def as_rows(path: Location, table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Refuses a text cell that is past the limit."""
    for name, column in zip(table.schema.names, table.columns, strict=True):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        may_be_long = is_text and column.nbytes > LONGEST_LINE
        if may_be_long and (pc.max(pc.utf8_length(column)).as_py() or 0) > LONGEST_LINE:
            raise UserError(
                f"{path} has a cell of over {LONGEST_LINE:,} characters in its column {name}, "
                "which is the limit. Split that text, or remove the column."
            )
    return list(table.to_pylist())


def blocks(path: Location) -> Iterator[Block]:
    with _opened(path) as file:
        if not hasattr(file, "read_row_group"):
            yield from _arrow_blocks(path, file)
            return
        _refuse_huge_groups(path, file)
        for number in range(file.num_row_groups):
            yield Block(file.read_row_group(number), None)


def _arrow_blocks(path: Location, file: Any) -> Iterator[Block]:
    messages = pa.ipc.MessageReader.open_stream(file)
    schema = pa.ipc.read_schema(messages.read_next_message())
    for message in messages:
        offset_of = partial(_offset_in_file, path, message.body, file.tell())
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate(full=True)
        yield Block(pa.Table.from_batches([batch]), offset_of)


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
    if file.metadata.num_columns > MOST_COLUMNS:
        raise too_wide(str(path))
    sizes = (_unpacked_bytes(path, file, number) for number in range(file.num_row_groups))
    if size := next((size for size in sizes if size > LARGEST_GROUP_BYTES), 0):
        raise UserError(
            f"{path} has a row group of {size / 2**30:.1f} GiB, and the limit is "
            f"{LARGEST_GROUP_BYTES // 2**30}. Write it again with a smaller row_group_size."
        )


def _unpacked_bytes(path: Location, file: Any, number: int) -> int:
    """Parquet stores a value that repeats once, so its own figure can be far too low."""
    group, size = file.metadata.row_group(number), 0
    for at in range(group.num_columns):
        chunk, is_text = group.column(at), file.schema.column(at).logical_type.type == "STRING"
        size += max(stored := chunk.total_uncompressed_size, 4 * chunk.num_values)
        may_grow = chunk.has_dictionary_page and stored * chunk.num_values > LARGEST_GROUP_BYTES
        if is_text and may_grow and size <= LARGEST_GROUP_BYTES and stored < 2**26:
            name = chunk.path_in_schema
            with path.open("rb") as stream:
                packed = type(file)(stream, metadata=file.metadata, read_dictionary=[name])
                for batch in packed.iter_batches(2**20, [number], [name]):
                    size += sum(map(_repeated_bytes, batch.columns))
            size -= stored
    return size


def _repeated_bytes(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        lengths = pc.binary_length(cells.dictionary).take(cells.indices)
        return pc.sum(lengths).as_py() or 0
    if pa.types.is_struct(cells.type):
        return sum(map(_repeated_bytes, cells.flatten()))
    return _repeated_bytes(cells.values) if hasattr(cells, "values") else int(cells.nbytes)


def contents_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The bytes of an audio column, which may be a struct of them and a path."""
    if not pa.types.is_struct(column.type):
        return column
    return column.flatten()[column.type.get_field_index("bytes")]
