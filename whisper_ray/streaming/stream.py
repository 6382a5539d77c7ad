"""One rank's ordered Ray Data stream, made on CPU workers a bounded distance ahead of the loop.

Ray's own splitter hands each block to whichever consumer has had least, so it cannot honour a
schedule. Each rank runs a dataset of its own instead.
"""

import importlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import pyarrow as pa
import ray
import ray.data

from whisper_ray import process
from whisper_ray.data import clip_audio
from whisper_ray.errors import WhisperRayError
from whisper_ray.job.feeds import Feed, Stream
from whisper_ray.private import ray_internals
from whisper_ray.streaming import shared_tables
from whisper_ray.streaming.block_cache import fetch_from

BUFFER_BYTES = 4 * 2**20  # of Ray's object store for each stream, unless its tasks need more
_MOST_BUFFER_BYTES = 2**30
_ITEMS_PER_TASK, _BYTES_PER_TASK = 4, 16 * 2**20  # at most. A CPU idles a while between tasks
_ITEMS_PER_DATASET = 512  # Ray holds a dataset's whole input, so a long run is many datasets
_READY_ITEMS = 4
_PATIENCE_S = 30

T = TypeVar("T")


@dataclass(frozen=True)
class RayStreams:
    tasks: Callable[[], tuple[dict[str, Any], int]]
    """Ray's options for a data task, and how many may run. It is asked anew for each dataset."""
    warn: Callable[[str], None]
    block_cache: Any = None
    """For a job that reads Parquet."""

    def __call__(self, feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]:
        ray_internals.pace_ray_data()
        ray_internals.silence_ray_data()
        return _Prefetched(self._items(feed, numbers, rank, ranks), self._report_wait)

    def _items(
        self, feed: Feed[T], numbers: range, rank: int, ranks: int
    ) -> Generator[T, None, None]:
        make = _Make(shared_tables.put(feed), rank, ranks, self.block_cache)
        # The first dataset gives each task one item, which comes soon and shows how large they are.
        count, item_bytes = self.tasks()[1], 0
        while numbers:
            part, numbers, made_bytes = numbers[:count], numbers[count:], 0
            for block in self._blocks(make, part, item_bytes):
                made_bytes += block.nbytes
                for cell in block["item"]:
                    item = pickle.loads(cell.as_buffer())
                    if isinstance(item, WhisperRayError):
                        raise item
                    yield item
            count, item_bytes = _ITEMS_PER_DATASET, made_bytes // len(part)

    def _blocks(self, make: "_Make", numbers: range, item_bytes: int) -> Iterable[pa.Table]:
        options, at_once = self.tasks()
        per_task, buffer_bytes = _portions(item_bytes, at_once)
        blocks = max(1, len(numbers) // per_task)
        dataset = ray.data.from_items(list(numbers), override_num_blocks=blocks)
        context = dataset.context
        context.enable_progress_bars = False
        context.execution_options.preserve_order = True
        # The buffer bounds memory. This would idle a CPU whenever a task ended before its turn.
        context.downstream_capacity_backpressure_ratio = None
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=buffer_bytes
        )
        dataset = dataset.map_batches(
            make.items,
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=at_once),
            **options,
        )
        ahead = int(at_once > 1)  # a lone task's buffer and the ready items are enough
        return dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=ahead)

    def _report_wait(self, seconds: float) -> None:
        options, free = self.tasks()[0], ray.available_resources()
        needs = {"CPU": options["num_cpus"], **options.get("resources", {})}
        each = " and ".join(
            f"{n:g} {name} ({free.get(name, 0):g} free)" for name, n in needs.items()
        )
        where = " on a CPU node" * any(map(options.get, ("resources", "label_selector")))
        self.warn(
            f"No data has arrived for {seconds:.0f} s. A data task needs {each}{where}. "
            "If there is enough, the storage is slow."
        )


def _portions(item_bytes: int, at_once: int) -> tuple[int, int]:
    """The items of a task, and the bytes of the buffer.

    Ray starts a task only if the buffer has room for its result, beside those that wait their
    turn. A fixed buffer would leave all but one CPU idle once updates were large.
    """
    if not item_bytes:
        return 1, _MOST_BUFFER_BYTES
    per_task = min(_ITEMS_PER_TASK, max(1, _BYTES_PER_TASK // item_bytes))
    results = 4 * at_once if at_once > 1 else 2  # a lone task's never wait for another's
    return per_task, min(max(results * per_task * item_bytes, BUFFER_BYTES), _MOST_BUFFER_BYTES)


def warm_up(module: str, **options: Any) -> None:
    """Leaves an idle process on this Ray, with the imports done that a data task will need."""
    ray.remote(num_cpus=0, **options)(_import).remote(module)


def _import(module: str) -> None:
    importlib.import_module(module)


@dataclass(frozen=True)
class _Make:
    feed: ray.ObjectRef
    rank: int
    ranks: int
    block_cache: Any

    def items(self, numbers: pa.Table) -> pa.Table:
        # An item is ragged and nested, and only the loop reads it: one opaque cell suits it.
        with process.replaced(clip_audio, "fetch_block", partial(fetch_from, self.block_cache)):
            cells = [pickle.dumps(self._item(number), 5) for number in numbers["item"].to_pylist()]
        return pa.table({"item": pa.array(cells, pa.large_binary())})

    def _item(self, number: int) -> Any:
        try:
            return _fetch(self.feed).make(number, self.rank, self.ranks)
        except WhisperRayError as error:
            return error  # raised in its turn, so that the steps before it still count


@lru_cache(maxsize=4)
def _fetch(feed: ray.ObjectRef) -> Any:
    return shared_tables.get(feed)


class _Prefetched(Generic[T]):
    """Starts at once, so that the first item is made while the model loads."""

    def __init__(self, items: Generator[T, None, None], on_wait: Callable[[float], None]) -> None:
        self._ready: queue.Queue[T | BaseException] = queue.Queue(_READY_ITEMS)
        self._on_wait, self._closed = on_wait, False
        threading.Thread(target=self._fill, args=(items,), daemon=True).start()

    def _fill(self, items: Generator[T, None, None]) -> None:
        try:
            for item in items:
                self._ready.put(item)
                if self._closed:
                    items.close()  # which stops its dataset
            self._ready.put(StopIteration())
        except BaseException as error:
            self._ready.put(error)

    def close(self) -> None:
        self._closed = True
        while not self._ready.empty():
            self._ready.get()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        started = time.monotonic()
        while True:
            try:
                item = self._ready.get(timeout=_PATIENCE_S)
            except queue.Empty:
                self._on_wait(time.monotonic() - started)
                continue
            if isinstance(item, BaseException):
                self._ready.put(item)  # an ended stream stays ended
                raise item
            return item
