"""Which examples make each update. Everything here is a pure function.

An update follows from the corpus, the batch size and the seed alone. Workers and passes only
divide it, so they cannot change the result.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.mix import Mix

SCHEDULE_VERSION = 1
_ORDER, _LAYOUT = 0, 1  # separate streams of random numbers


class ScheduleSpec(NamedTuple):
    batch_size: int
    seed: int


class Share(NamedTuple):
    """Of an update: what a team of ranks divides between them."""

    groups: list[tuple[np.ndarray, np.random.RandomState]]
    """Each one's examples, and the random numbers by which they are laid out."""
    rank: int
    ranks: int
    """A rank's place in the team, and the team's size."""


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

    def share(self, step: int, group_size: int, rank: int = 0, ranks: int = 1) -> Share:
        """A large update is cut into groups, so that a rank lays out only those of its team."""
        examples = self.examples(step)
        count = math.ceil(len(examples) / group_size)
        if count == 1:
            return Share([(examples, self.random(step))], rank, ranks)
        teams, size = math.gcd(count, ranks), len(examples)
        groups = [
            (
                examples[size * number // count : size * (number + 1) // count],
                np.random.RandomState([self.seed, _LAYOUT, step, number]),
            )
            for number in range(rank % teams, count, teams)
        ]
        return Share(groups, rank // teams, ranks // teams)


@lru_cache(maxsize=2)
def _epoch_order(size: int, seed: int, epoch: int, mix: Mix | None) -> np.ndarray:
    if mix:
        return mix.order(seed, epoch)
    return np.random.RandomState([seed, _ORDER, epoch]).permutation(size)
