"""Hands objects between Ray's processes with each large table stored once.

A job holds its index, and so does each rank's stream. Put plainly, that would be a copy for each.
"""

import io
import pickle
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import ray
from ray import cloudpickle

from whisper_ray.data.index_cache import mapped, write_table

Place: TypeAlias = ray.ObjectRef | Path

_FEWEST_BYTES = 2**16  # of a table that is worth a place of its own
_received: dict[int, Place] = {}  # by the id of a live table


def put(value: Any, folder: Path | None = None) -> ray.ObjectRef:
    """Where all readers share a `folder`, tables go there: the kernel can take those pages back."""
    packer = _Packer(packed := io.BytesIO())
    packer.places, packer.folder = {}, folder
    packer.dump(value)
    return ray.put((packed.getvalue(), packer.places))


def get(shared: ray.ObjectRef) -> Any:
    packed, places = ray.get(shared)
    unpacker = _Unpacker(io.BytesIO(packed))
    unpacker.tables = {key: _receive(place) for key, place in places.items()}
    return unpacker.load()


def _store(table: pa.Table, folder: Path | None) -> Place:
    if folder:
        file = folder / f"{id(table)}.arrow"
        with suppress(OSError):  # the disk is full, and Ray's store may not be
            write_table(file, table)
            return file
        file.unlink(missing_ok=True)
    return ray.put(table)


def _receive(place: Place) -> pa.Table:
    table = mapped(place) if isinstance(place, Path) else ray.get(place)
    _received[id(table)] = place
    weakref.finalize(table, _received.pop, id(table), None)
    return table


class _Packer(cloudpickle.CloudPickler):
    places: dict[int, Place]
    folder: Path | None

    def persistent_id(self, part: Any) -> int | None:
        if not isinstance(part, pa.Table) or part.nbytes < _FEWEST_BYTES:
            return None
        if id(part) not in self.places:
            self.places[id(part)] = _received.get(id(part)) or _store(part, self.folder)
        return id(part)


class _Unpacker(pickle.Unpickler):
    tables: dict[int, pa.Table]

    def persistent_load(self, key: int) -> pa.Table:
        return self.tables[key]
