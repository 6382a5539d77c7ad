"""The rows that a job will meet: from its corpus, or else the longest that its config allows."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import fmean, median_high

from whisper_ray.data.index import Index
from whisper_ray.data.passes import PassLimits, deal
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.data.types import Row
from whisper_ray.tasks.base import Shape, Task

_SAMPLED_EXAMPLES = 2048


@dataclass(frozen=True)
class Workload:
    batch_size: int
    longest: Shape
    """One row with the longest source and the longest target."""
    extremes: frozenset[Shape]
    """Rows that could make the heaviest pass, given that more fit if they are shorter."""
    rows: int
    """The most in one update."""
    evaluated: Shape | None
    """The evaluation corpus's rows, and its longest. None: nothing is evaluated."""
    updates: list[list[Row]] = field(default_factory=list)
    """A sample of the real ones."""

    @classmethod
    def at_worst(cls, longest: Shape, batch_size: int) -> "Workload":
        plenty = longest._replace(rows=2**31)
        return cls(batch_size, longest, frozenset([longest]), batch_size, plenty)

    @classmethod
    def of(
        cls, task: Task, training: Index, held_out: Index | None, limit: Shape, spec: ScheduleSpec
    ) -> "Workload":
        schedule = Schedule.of(training, spec)
        count = min(schedule.steps_per_epoch, math.ceil(_SAMPLED_EXAMPLES / schedule.batch_size))
        updates = [
            task.arrange_groups(training, schedule.share(step, task.group_size).groups)
            for step in range(1, count + 1)
        ]
        extremes = frozenset(task.extreme_rows(training, limit, [*chain(*updates)]))
        evaluated = task.longest_evaluated(held_out, limit) if held_out else None
        rows = max(map(len, updates))
        return cls(spec.batch_size, max(extremes, key=sum), extremes, rows, evaluated, updates)

    @cached_property
    def usual_rows(self) -> int:
        return median_high(map(len, self.updates)) if self.updates else self.rows

    @cached_property
    def tokens(self) -> int:
        """The most positions in one update, without padding."""
        updates = self.updates or self._sample()
        return max(sum(row.source_length + row.target_length for row in rows) for rows in updates)

    def useful_workers(self, pads: bool) -> int:
        """Rows that need no padding are often short, and a worker is worth about a whole one."""
        whole = max(1, round(self.tokens / (self.longest.source + self.longest.target)))
        return self.usual_rows if pads else min(self.usual_rows, whole)

    def usual_passes(self, workers: int, limits: PassLimits) -> int:
        return median_high(len(deal(rows, workers, limits)[0]) for rows in self._sample())

    def passes(self, workers: int, limits: PassLimits) -> list[list[Shape]]:
        """Of all workers, in each of a few updates. An unpadded row costs as if it were alone."""
        if not limits.pads:
            return [[_shape([row]) for row in update] for update in self._sample()]
        return [
            [_shape(rows) for mine in deal(update, workers, limits) for rows in mine if rows]
            for update in self._sample()
        ]

    def idle_share(self, workers: int, limits: PassLimits) -> float | None:
        """Of the workers' time, spent waiting for the one with the most to do."""
        if not self.updates:
            return None
        loads = [
            [sum(map(limits.cost, mine)) for mine in deal(update, workers, limits)]
            for update in self._sample()
        ]
        return 1 - sum(map(fmean, loads)) / sum(map(max, loads))

    def _sample(self) -> list[list[Row]]:
        return self.updates[:16] or [[Row([], *self.longest[1:])] * self.rows]


def _shape(rows: list[Row]) -> Shape:
    return Shape(
        len(rows), max(row.source_length for row in rows), max(row.target_length for row in rows)
    )
