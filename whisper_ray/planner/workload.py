"""The rows that a job will meet: from its corpus, or else the longest that its config allows."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median_high

from whisper_ray.config import Config
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import PassLimits, Schedule, ScheduleSpec, deal, padded_tokens
from whisper_ray.data.types import Row
from whisper_ray.tasks.protocols import Shape, Task

_SAMPLED_EXAMPLES = 2048
_LONGEST_ID = 32  # tokens, where no corpus says


@dataclass(frozen=True)
class Workload:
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
    def at_worst(cls, longest: Shape, config: Config) -> "Workload":
        if config.task == "retrieval":
            longest = longest._replace(target=min(longest.target, _LONGEST_ID))
        plenty = longest._replace(rows=2**31)
        return cls(longest, frozenset([longest]), config.train.batch_size, plenty)

    @classmethod
    def of(
        cls, task: Task, training: Index, held_out: Index | None, limit: Shape, config: Config
    ) -> "Workload":
        schedule = Schedule.of(training, ScheduleSpec(config.train.batch_size, config.train.seed))
        count = min(schedule.steps_per_epoch, math.ceil(_SAMPLED_EXAMPLES / schedule.batch_size))
        updates = [
            task.arrange(training.examples(schedule.examples(step)), schedule.random(step))
            for step in range(1, count + 1)
        ]
        if task.name == "speech":  # any clips may come to share a window
            sampled = (Shape(1, r.source_length, r.target_length) for u in updates for r in u)
            extremes = {limit, min(sampled, key=sum)}
        else:
            extremes = _text_extremes(training)
        longest = max(extremes, key=sum)
        evaluated = longest_in(task, held_out, limit) if held_out else None
        return cls(longest, frozenset(extremes), max(map(len, updates)), evaluated, updates)

    @property
    def usual_rows(self) -> int:
        return median_high(map(len, self.updates)) if self.updates else self.rows

    def usual_passes(self, workers: int, limits: PassLimits) -> int:
        return median_high(len(deal(rows, workers, limits)[0]) for rows in self._sample())

    def passes(self, workers: int, limits: PassLimits) -> list[list[Shape]]:
        """Of all workers, in each of a few updates."""
        return [
            [_shape(rows) for mine in deal(update, workers, limits) for rows in mine if rows]
            for update in self._sample()
        ]

    def idle_share(self, workers: int, limits: PassLimits) -> float | None:
        """Of the workers' time, spent waiting for the one with the most to do."""
        if not self.updates:
            return None
        loads = [
            [sum(map(padded_tokens, mine)) for mine in deal(update, workers, limits)]
            for update in self._sample()
        ]
        return 1 - sum(map(fmean, loads)) / sum(map(max, loads))

    def _sample(self) -> list[list[Row]]:
        return self.updates[:16] or [[Row([], *self.longest[1:])] * self.rows]


def longest_in(task: Task, index: Index, limit: Shape) -> Shape:
    if task.name == "speech":
        return limit._replace(rows=len(index))
    source, target = (int(index.column(name).max()) for name in ("read_length", "target_length"))
    return Shape(len(index), source, max(target, task.longest_target))


def _text_extremes(index: Index) -> set[Shape]:
    sources, targets = index.column("length"), index.column("target_length")
    rows = (sources.argmax(), targets.argmax(), (sources + targets).argmin())
    both = Shape(1, int(sources.max()), int(targets.max()))
    return {both, *(Shape(1, int(sources[at]), int(targets[at])) for at in rows)}


def _shape(rows: list[Row]) -> Shape:
    return Shape(
        len(rows), max(row.source_length for row in rows), max(row.target_length for row in rows)
    )
