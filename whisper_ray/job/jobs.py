"""Everything that a worker needs, with each `auto` decided."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.config.schema import CheckpointConfig, EvalConfig, MlflowConfig
from whisper_ray.data.index import Index
from whisper_ray.job.feeds import EvaluationFeed, TrainingFeed
from whisper_ray.job.score_history import ScoreHistory
from whisper_ray.planner.layout import Layout
from whisper_ray.reporting.page import ReportSpec
from whisper_ray.storage import RunFolder
from whisper_ray.tasks.base import CostModel, Network, Probes, Shape, Task


class OptimizerSpec(NamedTuple):
    peak_rate: float
    warmup: float
    decay: str
    weight_decay: float
    max_grad_norm: float
    compile_adam: bool
    relative_rates: bool = False

    def learning_rate(self, step: int, steps: int) -> float:
        """No update is wasted on a rate of zero, at either end."""
        if step <= (warmup := math.ceil(self.warmup * steps)):
            return self.peak_rate * step / warmup
        left = (steps - step + 1) / (steps - max(warmup, 1) + 1)
        shapes = {"linear": left, "cosine": math.sin(left * math.pi / 2) ** 2, "constant": 1.0}
        return self.peak_rate * shapes[self.decay]


class RecordSpec(NamedTuple):
    """What the driver writes down of a run. No worker acts on it."""

    settings: Mapping[str, Any]
    """Every config key, for `config.yaml` and the run's identity."""
    plan: dict[str, Any]
    mlflow: MlflowConfig
    report: ReportSpec


@dataclass(frozen=True)
class Job:
    """Scores a model as it is."""

    task: Task
    layout: Layout
    evaluation: EvaluationFeed | None
    max_restarts: int

    @property
    def corpora(self) -> list[Index]:
        return [self.evaluation.index] if self.evaluation else []

    @cached_property
    def network(self) -> Network:
        """Made once, because a retrieval task's holds a tree of every id."""
        return self.task.network()


@dataclass(frozen=True)
class CheckupJob:
    """For `doctor`. Its model has random weights, and its plan is tried against the truth."""

    cost_model: CostModel
    layout: Layout
    heaviest: Shape
    planned_bytes: float
    precisions: tuple[str, ...]
    """Those that the device has."""
    corpora: tuple[Index, ...] = ()
    max_restarts: int = 0


@dataclass(frozen=True)
class PredictionJob(Job):
    """Its `evaluation` has no targets."""


@dataclass(frozen=True)
class TrainingJob(Job):
    training: TrainingFeed
    steps: int
    optimizer: OptimizerSpec
    eval: EvalConfig
    checkpoint: CheckpointConfig
    record: RecordSpec
    folder: RunFolder
    heaviest: Shape
    history: ScoreHistory
    probes: Probes | None
    resume_from: Checkpoint | None = None
    has_baseline: bool = False
    has_room_to_spare: bool = False
    """So much that trying the heaviest pass first would only cost time."""
    exported_step: int | None = None
    """Whose weights an earlier command left in `model/`."""
    start: str | None = None
    """Also in `run.json`, so that a worker can tell this folder from another of its name."""
    pauses: tuple[int, ...] = ()
    """After these steps, the workers ask whether to go on."""

    def with_layout(self, layout: Layout) -> "TrainingJob":
        """It changes who computes what, and not the updates."""
        evaluation = self.evaluation and replace(self.evaluation, batch_size=layout.eval_rows)
        training = replace(self.training, limits=layout.pass_limits, standard_sizes=layout.graphs)
        return replace(self, layout=layout, training=training, evaluation=evaluation or None)

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.record.settings, **self.layout.settings()}

    @property
    def corpora(self) -> list[Index]:
        return [self.training.index, *super().corpora]

    @property
    def steps_done(self) -> int:
        return self.resume_from.step if self.resume_from else 0

    @property
    def steps_left(self) -> range:
        return range(self.steps_done + 1, self.steps + 1)

    @property
    def keeps_best(self) -> bool:
        """The best weights wait in their checkpoint."""
        return self.eval.keep_best and self.checkpoint.keep > 0

    def evaluates_after(self, step: int) -> bool:
        """The saved model is always scored. The last update is too, if it has rivals."""
        every, at = self.eval.every, self.eval.at or ()
        if not (every or at) or not self.evaluation:
            return False
        if step == self.steps:
            first = min(filter(None, (every, *at)))
            return self.keeps_best and (first < self.steps or bool(self.history.scores))
        return step in at or bool(step and every and step % every == 0)
