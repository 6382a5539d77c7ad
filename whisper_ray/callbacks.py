"""What a caller's function is told of a run, and how it stops one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class TrainingEvent:
    """Of one update, or one evaluation. `stop()` ends the run, as returning `False` does."""

    kind: Literal["update", "evaluation"]
    step: int
    steps: int
    """That the run would have, if nothing stopped it."""
    metrics: dict[str, float]
    """An update's `loss`, `learning_rate`, `examples` and `seconds`, or an evaluation's scores."""
    stop: Callable[[], None] = field(repr=False, compare=False)


Callback = Callable[[TrainingEvent], bool | None]
