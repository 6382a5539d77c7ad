"""What workers tell the driver, which alone writes to the terminal, the metrics and MLflow."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any, Literal

from whisper_ray.checkpoints.manifest import Shard
from whisper_ray.data.types import Skip, Split
from whisper_ray.errors import WhisperRayError
from whisper_ray.tasks.base import Part

Occasion = Literal["baseline", "interim", "unblended", "final"]


class Phase(StrEnum):
    """What the workers are doing. It decides what can shrink when memory runs out."""

    STARTING = "Starting the workers"
    LOADING = "Loading the model"
    DRY_RUN = "Trying the heaviest pass"
    TRAINING = "Training"
    EVALUATING = "Evaluating"
    SAVING = "Saving the model"


class Request(IntEnum):
    """What the driver asks of workers that are training. The highest that any has heard counts."""

    NONE = 0
    FINISH = 1
    """Save the model and score it, as after the last update."""
    STOP = 2
    """Save a checkpoint, and no more."""


@dataclass(frozen=True)
class Entered:
    phase: Phase


@dataclass(frozen=True)
class Began:
    """A progress bar. Its title is only ever shown."""

    title: str
    total: int | None = None


@dataclass(frozen=True)
class Stepped:
    step: int
    loss: float
    learning_rate: float
    examples: int
    tokens: int
    passes: int
    seconds: float
    data_wait: float
    loss_scale: float | None
    host_gib: float | None = None
    device_gib: float | None = None
    data_seconds: float | None = None


@dataclass(frozen=True)
class Generated:
    examples: int


@dataclass(frozen=True)
class Predicted:
    positions: list[int]
    rows: list[dict[str, Any]]
    part: Part


@dataclass(frozen=True)
class Scored:
    step: int
    occasion: Occasion
    is_whole: bool  # or else a sample
    metrics: dict[str, float]
    predictions: list[dict[str, Any]]
    remarks: list[str]
    seconds: float


@dataclass(frozen=True)
class Probed:
    """The skills of the base model, and of the saved one."""

    baseline: dict[str, float]
    final: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class Checked:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """Unless it is ok, this ends with the remedy."""


@dataclass(frozen=True)
class Skipped:
    split: Split
    skip: Skip


@dataclass(frozen=True)
class ShardWritten:
    step: int
    shard: Shard
    ranks: int
    counters: dict[str, float]
    is_finite: bool


@dataclass(frozen=True)
class FoundDamage:
    """In the checkpoint that the job resumes from. The workers await another job."""


@dataclass(frozen=True)
class Saved:
    """`model/` is written, with the weights of this step."""

    step: int
    seconds: float


@dataclass(frozen=True)
class Spent:
    phase: str
    seconds: float


@dataclass(frozen=True)
class Warned:
    message: str


@dataclass(frozen=True)
class Failed:
    error: WhisperRayError


Event = (
    Entered
    | Began
    | Stepped
    | Generated
    | Predicted
    | Scored
    | Probed
    | Checked
    | Skipped
    | ShardWritten
    | FoundDamage
    | Saved
    | Spent
    | Warned
    | Failed
)
Report = Callable[[Event], None]


def begin(report: Report, phase: Phase, total: int | None = None) -> None:
    """Enters a phase, under a progress bar of its name."""
    report(Entered(phase))
    report(Began(phase.value, total))
