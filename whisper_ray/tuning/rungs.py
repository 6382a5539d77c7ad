"""Where trials are compared: after equal numbers of examples, whatever their batch sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from whisper_ray.data.schedule import Schedule

_SMALLEST_SHARE = 1 / 10  # of a trial: before that, its rate is still warming up


def examples_after(schedule: Schedule, step: int) -> int:
    epochs, updates = divmod(step, schedule.steps_per_epoch)
    return epochs * schedule.size + updates * schedule.batch_size


def step_reaching(schedule: Schedule, examples: int) -> int:
    epochs, rest = divmod(examples, schedule.size)
    return epochs * schedule.steps_per_epoch + math.ceil(rest / schedule.batch_size)


@dataclass(frozen=True)
class CommonUpdateEnds:
    """The counts of examples at which an update ends, for every one of these batch sizes."""

    size: int
    batch_sizes: Sequence[int]

    def at_or_after(self, examples: float) -> int:
        epochs, rest = divmod(max(1, math.ceil(examples)), self.size)
        stride = math.lcm(*self.batch_sizes)
        return epochs * self.size + min(math.ceil(rest / stride) * stride, self.size)

    def rungs(self, total: int, reduction: int) -> list[int]:
        """Before the end, at a share of it that shrinks by `reduction` each time."""
        count = max(1, int(math.log(1 / _SMALLEST_SHARE, reduction) + 1e-9))
        shares = (reduction**-power for power in range(1, count + 1))
        return sorted({self.at_or_after(total * share) for share in shares} - {total})
