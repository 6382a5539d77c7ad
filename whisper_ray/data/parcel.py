"""Hands objects between Ray's processes with each large table stored once.

A job holds its index, and so does each rank's stream. Put plainly, that would be a copy for each.
"""

import io
import pickle
import weakref
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle

_FEWEST_BYTES = 2**16  # of a table that is worth an object of its own
_received: dict[int, ray.ObjectRef] = {}  # by the id of a live table


def put(value: Any) -> ray.ObjectRef:
    packer = _Packer(packed := io.BytesIO())
    packer.tables = {}
    packer.dump(value)
    return ray.put((packed.getvalue(), packer.tables))


def get(parcel: ray.ObjectRef) -> Any:
    packed, references = ray.get(parcel)
    unpacker = _Unpacker(io.BytesIO(packed))
    unpacker.tables = {key: _receive(reference) for key, reference in references.items()}
    return unpacker.load()


def _receive(reference: ray.ObjectRef) -> pa.Table:
    table = ray.get(reference)
    _received[id(table)] = reference
    weakref.finalize(table, _received.pop, id(table), None)
    return table


class _Packer(cloudpickle.CloudPickler):
    tables: dict[int, ray.ObjectRef]

    def persistent_id(self, part: Any) -> int | None:
        if not isinstance(part, pa.Table) or part.nbytes < _FEWEST_BYTES:
            return None
        if id(part) not in self.tables:
            self.tables[id(part)] = _received.get(id(part)) or ray.put(part)
        return id(part)


class _Unpacker(pickle.Unpickler):
    tables: dict[int, pa.Table]

    def persistent_load(self, key: int) -> pa.Table:
        return self.tables[key]
