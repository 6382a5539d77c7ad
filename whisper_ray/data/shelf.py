"""Lets all of a job's data tasks share the Parquet row groups that any one of them has read."""

from typing import Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from whisper_ray.data.sound import Block, Recent, read_block
from whisper_ray.errors import WhisperRayError


class _Shelf:
    """It holds only references. The blocks are in the object stores of the nodes that use them."""

    def __init__(self) -> None:
        self._recent = Recent[ray.ObjectRef]()
        self._read = ray.remote(num_cpus=0)(_read)  # the task that asks has paid for the CPU

    def find(self, block: Block, node: str) -> list[ray.ObjectRef]:
        if (found := self._recent.get(block)) is None:
            there = NodeAffinitySchedulingStrategy(node, soft=True)
            found = self._read.options(scheduling_strategy=there).remote(block)
            self._recent.put(block, found, 0)
        return [found]

    def weigh(self, block: Block, size: int) -> None:
        if (found := self._recent.get(block)) is not None:
            self._recent.put(block, found, size)


def _read(block: Block) -> pa.ChunkedArray | WhisperRayError:
    try:
        return read_block(block)
    except WhisperRayError as error:
        return error


def open_shelf() -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(_Shelf).remote()


def fetch_from(shelf: Any, fetched: dict[Block, Any], block: Block) -> pa.ChunkedArray:
    """`fetched` lasts for one task, so that it asks once for each block."""
    if block not in fetched:
        (found,) = ray.get(shelf.find.remote(block, ray.get_runtime_context().get_node_id()))
        if isinstance(values := ray.get(found), WhisperRayError):
            raise values
        shelf.weigh.remote(block, values.nbytes)
        fetched[block] = values
    return fetched[block]
