"""What one rank consumes, addressed by number. Any process can make any item, in any order."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.mix import WINDOW_BYTES, bytes_in_blocks
from whisper_ray.data.schedule import PassLimits, Schedule, deal
from whisper_ray.task import Batch, Task, Update

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Feed(Protocol[T_co]):
    def make(self, number: int, rank: int, ranks: int) -> T_co: ...


@dataclass(frozen=True)
class TrainingFeed:
    task: Task
    index: Index
    schedule: Schedule
    limits: PassLimits

    def make(self, number: int, rank: int, ranks: int) -> Update:
        started = time.perf_counter()
        examples = self.index.examples(self.schedule.examples(number))
        rows = self.task.arrange(examples, self.schedule.random(number))
        passes = list(map(self.task.encode, deal(rows, ranks, self.limits)[rank]))
        return Update(number, passes, time.perf_counter() - started)


@dataclass(frozen=True)
class EvaluationFeed:
    """Batches of like length, longest first. They are the same for any number of ranks."""

    task: Task
    index: Index
    batch_size: int

    def __len__(self) -> int:
        return math.ceil(len(self.index) / self.batch_size)

    def sample(self, rows: int) -> "EvaluationFeed":
        """Always the same rows, whatever the run's seed, so that runs can be compared."""
        chosen = np.sort(np.random.RandomState(0).permutation(len(self.index))[:rows])
        return replace(self, index=replace(self.index, table=self.index.table.take(chosen)))

    @cached_property
    def _order(self) -> np.ndarray:
        """Within a stretch of blocks at a time, so that each is read once."""
        stretch = np.cumsum(bytes_in_blocks(self.index)) // WINDOW_BYTES
        return np.lexsort((-self.index.column("length"), stretch))

    def make(self, number: int, rank: int, ranks: int) -> list[Batch]:
        positions = self._order[number * self.batch_size : (number + 1) * self.batch_size]
        batches = self.task.encode_for_evaluation(self.index.examples(positions))
        return [replace(batch, lines=positions[batch.lines].tolist()) for batch in batches]


class Stream(Protocol[T_co]):
    def __iter__(self) -> Iterator[T_co]: ...

    def __next__(self) -> T_co: ...

    def close(self) -> None: ...


class Streams(Protocol):
    def __call__(self, feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]: ...


def in_process(feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]:
    """The stream without Ray, for tests and profiling."""
    return (feed.make(number, rank, ranks) for number in numbers)
