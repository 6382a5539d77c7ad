"""Divides an update's rows between ranks and passes. That never changes the update."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from whisper_ray.data.types import Row

R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class PassLimits:
    max_rows: int
    max_tokens: int
    """Source and target positions in a pass, padding included. A single row may exceed it."""
    min_passes: int
    overhead_tokens: int
    """The fixed cost of a pass, as the number of positions that take as long."""
    pads: bool = True
    """Each row of a pass is made as long as the longest."""

    def cost(self, rows: Sequence[Row]) -> float:
        return padded_tokens(rows) if self.pads else sum(row.cost for row in rows)


def padded_tokens(rows: Sequence[Row]) -> int:
    longest_source = max((row.source_length for row in rows), default=0)
    longest_target = max((row.target_length for row in rows), default=0)
    return len(rows) * (longest_source + longest_target)


def deal(rows: Sequence[R], ranks: int, limits: PassLimits) -> list[list[list[R]]]:
    """Divides an update into each rank's passes. All ranks get equally many; some may be empty."""
    if not limits.pads:
        return _hand_out(_balance(rows, ranks, limits), ranks, limits)
    ordered = sorted(rows, key=lambda row: row.source_length + row.target_length)
    passes = _group_by_length(ordered, limits)
    rounds = max(
        math.ceil(len(passes) / ranks), min(limits.min_passes, math.ceil(len(rows) / ranks))
    )
    # The least padding is best for one rank. Several wait for the slowest, so even passes may win.
    choices = [passes, _cut_evenly(ordered, rounds * ranks, limits)] if ranks > 1 else [passes]
    deals = (_hand_out(_spread(choice, rounds * ranks), ranks, limits) for choice in choices)
    return min(deals, key=lambda dealt: max(sum(map(limits.cost, mine)) for mine in dealt))


def _hand_out(passes: list[list[R]], ranks: int, limits: PassLimits) -> list[list[list[R]]]:
    """Passes of like cost run side by side. A round's heaviest goes to the least loaded rank."""
    passes = sorted(passes, key=limits.cost, reverse=True)
    dealt: list[list[list[R]]] = [[] for _ in range(ranks)]
    for start in range(0, len(passes), ranks):
        lightest = sorted(dealt, key=lambda mine: sum(map(limits.cost, mine)))
        for mine, rows in zip(lightest, passes[start : start + ranks], strict=True):
            mine.append(rows)
    return dealt


def _balance(rows: Sequence[R], ranks: int, limits: PassLimits) -> list[list[R]]:
    """Rows that need no padding, in the fewest passes of even cost that keep to the limits."""

    def fullness(some: Sequence[R]) -> float:
        tokens = sum(row.source_length + row.target_length for row in some)
        return max(tokens / limits.max_tokens, len(some) / limits.max_rows)

    ordered = sorted(rows, key=lambda row: -row.cost)
    rounds = max(fullness(rows) / ranks, limits.min_passes)
    while True:
        rounds = math.ceil(rounds)
        passes: list[list[R]] = [
            [] for _ in range(ranks * min(rounds, math.ceil(len(rows) / ranks)))
        ]
        loads = [(0.0, number) for number in range(len(passes))]
        for row in ordered:
            load, number = loads[0]
            passes[number].append(row)
            heapq.heapreplace(loads, (load + row.cost, number))
        if all(len(some) == 1 or fullness(some) <= 1 for some in passes):
            return passes
        rounds *= 1.05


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
