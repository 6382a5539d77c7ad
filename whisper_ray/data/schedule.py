"""Which examples make each update, and who computes them. Everything here is a pure function.

An update follows from the corpus, the batch size and the seed alone. Workers and passes only
divide it, so they cannot change the result.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.mix import Mix
from whisper_ray.data.types import Row

SCHEDULE_VERSION = 1
_ORDER, _LAYOUT = 0, 1  # separate streams of random numbers

R = TypeVar("R", bound=Row)


class ScheduleSpec(NamedTuple):
    batch_size: int
    seed: int


@dataclass(frozen=True)
class Schedule:
    """Each epoch uses every example once, so its last update may be short. Steps count from 1."""

    size: int
    batch_size: int
    seed: int
    mix: Mix | None = None
    """Where a plain shuffle will not do."""

    @classmethod
    def of(cls, index: Index, spec: ScheduleSpec) -> "Schedule":
        return cls(len(index), *spec, Mix.of(index))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.size / self.batch_size)

    def steps_in(self, epochs: float) -> int:
        return max(1, math.ceil(round(epochs * self.steps_per_epoch, 6)))

    def examples(self, step: int) -> np.ndarray:
        epoch, update = divmod(step - 1, self.steps_per_epoch)
        start = update * self.batch_size
        return _epoch_order(self.size, self.seed, epoch, self.mix)[start : start + self.batch_size]

    def random(self, step: int) -> np.random.RandomState:
        # NumPy has frozen RandomState's numbers, and not Generator's.
        return np.random.RandomState([self.seed, _LAYOUT, step])


@lru_cache(maxsize=2)
def _epoch_order(size: int, seed: int, epoch: int, mix: Mix | None) -> np.ndarray:
    if mix:
        return mix.order(seed, epoch)
    return np.random.RandomState([seed, _ORDER, epoch]).permutation(size)


@dataclass(frozen=True)
class PassLimits:
    max_rows: int
    max_tokens: int
    """Source and target positions in a pass, padding included. A single row may exceed it."""
    min_passes: int
    overhead_tokens: int
    """The fixed cost of a pass, as the number of positions that take as long."""


def padded_tokens(rows: Sequence[Row]) -> int:
    longest_source = max((row.source_length for row in rows), default=0)
    longest_target = max((row.target_length for row in rows), default=0)
    return len(rows) * (longest_source + longest_target)


def deal(rows: Sequence[R], ranks: int, limits: PassLimits) -> list[list[list[R]]]:
    """Divides an update into each rank's passes. All ranks get equally many; some may be empty."""
    ordered = sorted(rows, key=lambda row: row.source_length + row.target_length)
    passes = _group_by_length(ordered, limits)
    rounds = max(
        math.ceil(len(passes) / ranks), min(limits.min_passes, math.ceil(len(rows) / ranks))
    )
    # The least padding is best for one rank. Several wait for the slowest, so even passes may win.
    choices = [passes, _cut_evenly(ordered, rounds * ranks, limits)] if ranks > 1 else [passes]
    deals = (_hand_out(_spread(choice, rounds * ranks), ranks) for choice in choices)
    return min(deals, key=lambda dealt: max(map(_load, dealt)))


def _load(passes: list[list[R]]) -> int:
    return sum(map(padded_tokens, passes))


def _hand_out(passes: list[list[R]], ranks: int) -> list[list[list[R]]]:
    """Passes of like cost run side by side. A round's heaviest goes to the least loaded rank."""
    passes = sorted(passes, key=padded_tokens, reverse=True)
    dealt: list[list[list[R]]] = [[] for _ in range(ranks)]
    for start in range(0, len(passes), ranks):
        for mine, rows in zip(sorted(dealt, key=_load), passes[start : start + ranks], strict=True):
            mine.append(rows)
    return dealt


def _cut_evenly(ordered: list[R], count: int, limits: PassLimits) -> list[list[R]]:
    """Into `count` passes at most, of which the heaviest is as light as it can be."""

    def cut(most_tokens: int) -> list[list[R]]:
        passes: list[list[R]] = []
        size = source = target = 0
        for row in ordered:
            size += 1
            source, target = max(source, row.source_length), max(target, row.target_length)
            if not passes or size > limits.max_rows or size * (source + target) > most_tokens:
                passes.append([])
                size, source, target = 1, row.source_length, row.target_length
            passes[-1].append(row)
        return passes

    bounds = range(min(limits.max_tokens, padded_tokens(ordered)))
    return cut(bisect_left(bounds, True, key=lambda most: len(cut(most)) <= count))


def _group_by_length(ordered: list[R], limits: PassLimits) -> list[list[R]]:
    """Cuts the sorted rows where padding plus the passes' fixed cost is least."""
    lengths = np.array([(row.source_length, row.target_length) for row in ordered])
    cheapest = np.zeros(len(ordered) + 1)  # of the first n rows
    last_size = [0] * (len(ordered) + 1)  # the rows in the last pass of that solution
    for end in range(1, len(ordered) + 1):
        backwards = lengths[max(0, end - limits.max_rows) : end][::-1]
        sizes = np.arange(1, len(backwards) + 1)
        tokens = sizes * np.maximum.accumulate(backwards).sum(axis=1)
        costs = cheapest[end - sizes] + tokens + limits.overhead_tokens
        costs[(tokens > limits.max_tokens) & (sizes > 1)] = np.inf
        cheapest[end], last_size[end] = costs.min(), int(sizes[costs.argmin()])
    passes, end = [], len(ordered)
    while end:
        passes.append(ordered[end - last_size[end] : end])
        end -= last_size[end]
    return passes


def _spread(passes: list[list[R]], count: int) -> list[list[R]]:
    """Splits the heaviest passes until there are `count`, with empty ones if rows run out."""
    parts, costs = [1] * len(passes), list(map(padded_tokens, passes))
    heaviest = sorted((-float(costs[i]), i) for i, rows in enumerate(passes) if len(rows) > 1)
    for _ in range(count - len(passes)):
        if heaviest:
            _, i = heapq.heappop(heaviest)
            parts[i] += 1
            if parts[i] < len(passes[i]):
                heapq.heappush(heaviest, (-costs[i] / parts[i], i))
    split = [
        rows[len(rows) * part // n : len(rows) * (part + 1) // n]
        for rows, n in zip(passes, parts, strict=True)
        for part in range(n)
    ]
    return split + [[] for _ in range(count - len(split))]
