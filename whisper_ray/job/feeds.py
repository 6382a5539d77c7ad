"""What one rank consumes, addressed by number. Any process can make any item, in any order."""

import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.index import Index
from whisper_ray.data.mix import WINDOW_BYTES, bytes_in_blocks
from whisper_ray.data.passes import PassLimits, deal
from whisper_ray.data.schedule import Schedule
from whisper_ray.data.types import Row
from whisper_ray.tasks.base import Batch, Part, Task, Update

_LONG_SAMPLES = 30 * SAMPLE_RATE  # such a recording is a batch by itself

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
    standard_sizes: bool = False

    def make(self, number: int, rank: int, ranks: int) -> Update:
        started = time.perf_counter()
        passes = list(map(self.task.encode, self.passes(number, rank, ranks)))
        if self.standard_sizes:
            passes = list(map(self.task.in_standard_sizes, passes))
        return Update(number, passes, time.perf_counter() - started)

    def passes(self, number: int, rank: int, ranks: int) -> list[list[Row]]:
        """The rows of each of a rank's passes. No audio is read."""
        groups, place, team = self.schedule.share(number, self.task.group_size, rank, ranks)
        return deal(self.task.arrange_groups(self.index, groups), team, self.limits)[place]


@dataclass(frozen=True)
class EvaluationFeed:
    """Batches of like length, longest first. They are the same for any number of ranks."""

    task: Task
    index: Index
    batch_size: int
    wanted: tuple[int, ...] | None = None
    """The numbers of the batches that are still to do. None: all."""

    def __len__(self) -> int:
        return len(self.batches)

    def sample(self, rows: int) -> "EvaluationFeed":
        """Always the same rows, whatever the run's seed, so that runs can be compared."""
        return self.only(np.sort(np.random.RandomState(0).permutation(len(self.index))[:rows]))

    def only(self, chosen: np.ndarray) -> "EvaluationFeed":
        return replace(self, index=replace(self.index, table=self.index.table.take(chosen)))

    @cached_property
    def batches(self) -> list[tuple[np.ndarray, Part]]:
        """Positions in the index. They keep to a stretch of blocks, so that each is read once."""
        lengths = self.index.column("length")
        order = np.lexsort((-lengths, np.cumsum(bytes_in_blocks(self.index)) // WINDOW_BYTES))
        is_long = lengths[order] > (_LONG_SAMPLES if self.index.has("audio") else np.inf)
        short, counts = order[~is_long], self.task.count_parts(self.index).tolist()
        long = [(at, counts[at[0]]) for at in order[is_long, None]]
        starts = range(0, len(short), self.batch_size)
        batches = [
            *((at, Part(number, count)) for at, count in long for number in range(count)),
            *((short[at : at + self.batch_size], Part()) for at in starts),
        ]
        return batches if self.wanted is None else [batches[number] for number in self.wanted]

    @property
    def size(self) -> int:
        """Its examples, with a long one counted for each of its parts."""
        return sum(len(positions) for positions, _ in self.batches)

    def make(self, number: int, rank: int, ranks: int) -> list[Batch]:
        positions, part = self.batches[number]
        examples = self.index.examples(positions)
        if part.of > 1:
            batches = [self.task.encode_part(examples[0], part)]
        else:
            batches = self.task.encode_for_evaluation(examples)
        return [
            replace(b, lines=positions[b.lines].tolist(), part=part, rows_at_once=self.batch_size)
            for b in batches
        ]


class PartJoiner:
    """Holds what was made of a long example's parts, which come in any order, until all have."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._waiting: dict[int, dict[int, dict[str, Any]]] = {}

    def add(self, position: int, part: Part, row: dict[str, Any]) -> dict[str, Any] | None:
        (parts := self._waiting.setdefault(position, {}))[part.number] = row
        if len(parts) < part.of:
            return None
        del self._waiting[position]
        return self._task.join_parts([parts[number] for number in range(part.of)])


class Stream(Protocol[T_co]):
    def __iter__(self) -> Iterator[T_co]: ...

    def __next__(self) -> T_co: ...

    def close(self) -> None: ...


class Streams(Protocol):
    def __call__(self, feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]: ...


def in_process(feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]:
    """The stream without Ray, for tests and profiling."""
    return (feed.make(number, rank, ranks) for number in numbers)


def in_a_thread(feed: Feed[T], numbers: range, rank: int, ranks: int) -> Stream[T]:
    """For a job too small to be worth starting Ray. It stays one item ahead."""

    def items() -> Generator[T, None, None]:
        with ThreadPoolExecutor(1) as maker:
            ahead = (maker.submit(feed.make, number, rank, ranks) for number in numbers)
            current = next(ahead, None)
            while current:
                following = next(ahead, None)
                yield current.result()
                current = following

    return items()
