"""Lets all of a job's data tasks share the Parquet row groups that any one of them has read."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
import ray
from cachetools import LRUCache
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from whisper_ray.data.clip_audio import Block, read_block, recent_blocks
from whisper_ray.private import ray_internals


class _Reader:
    """One on each node. As a task, each read would start a process."""

    def read(self, block: Block) -> pa.ChunkedArray:
        return read_block(block)


class _BlockCache:
    """It holds only references. The blocks are in the object stores of the nodes that use them."""

    def __init__(self) -> None:
        self._recent = recent_blocks(lambda reference_and_size: reference_and_size[1])
        self._readers: dict[str, Any] = {}

    def find(self, block: Block, node: str, was_lost: bool) -> list[ray.ObjectRef]:
        if was_lost or block not in self._recent:
            if node not in self._readers:
                self._readers[node] = _start(_Reader, node, max_concurrency=2, max_restarts=-1)
            self._recent[block] = self._readers[node].read.remote(block), 0
        return [self._recent[block][0]]

    def weigh(self, block: Block, size: int) -> None:
        if block in self._recent:
            self._recent[block] = self._recent[block][0], size


def _start(actor: type, node: str, **options: int) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    awaited = {"env_vars": ray_internals.USUAL_PRIORITY}
    remote = ray.remote(num_cpus=0, scheduling_strategy=there, runtime_env=awaited, **options)
    return remote(actor).remote()


def open_block_cache() -> Any:
    return _start(_BlockCache, ray.get_runtime_context().get_node_id())


def fetch_from(block_cache: Any, block: Block) -> pa.ChunkedArray:
    """A process keeps its views of recent blocks, so that it asks for each only once."""
    if block not in (seen := _seen_on(block_cache)):
        seen[block] = _fetch(block_cache, block)
    return seen[block]


@lru_cache(maxsize=1)
def _seen_on(block_cache: Any) -> LRUCache:
    return recent_blocks()


def _fetch(block_cache: Any, block: Block) -> pa.ChunkedArray:
    for was_lost in (False, True):
        with suppress(ray.exceptions.RayError):  # as when the node that held it has gone
            asked = block_cache.find.remote(
                block, ray.get_runtime_context().get_node_id(), was_lost
            )
            values = ray.get(ray.get(asked)[0])
            block_cache.weigh.remote(block, values.nbytes)
            return values
    return read_block(block)  # which says why, if the file is at fault
