"""Everything that a worker needs, with each `auto` decided."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.config import Config, flatten, load_config
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.job.feeds import EvaluationFeed, TrainingFeed
from whisper_ray.job.score_history import ScoreHistory
from whisper_ray.locations import locate
from whisper_ray.planner.layout import EVAL_ROWS, pass_limits
from whisper_ray.storage import RunFolder
from whisper_ray.tasks.protocols import Network, Shape, Task

_CROP_ON_CPU_S = 10


@dataclass(frozen=True)
class Job:
    config: Config
    task: Task
    evaluation: EvaluationFeed | None

    @property
    def corpora(self) -> list[Index]:
        return [self.evaluation.index] if self.evaluation else []

    @cached_property
    def network(self) -> Network:
        """Made once, because a retrieval task's holds a tree of every id."""
        return self.task.network()


@dataclass(frozen=True)
class PredictionJob(Job):
    """Its `evaluation` has no targets."""


@dataclass(frozen=True)
class TrainingJob(Job):
    training: TrainingFeed
    steps: int
    folder: RunFolder
    heaviest: Shape
    history: ScoreHistory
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

    @classmethod
    def of(
        cls, config: Config, task: Task, training: Index, held_out: Index | None, heaviest: Shape
    ) -> "TrainingJob":
        config, task = with_cropping_decided(config, task, config.device == "cuda")
        assert config.output is not None
        schedule = Schedule.of(training, ScheduleSpec(config.train.batch_size, config.train.seed))
        return cls(
            config,
            task,
            evaluation_feed(config, task, held_out) if held_out else None,
            TrainingFeed(task, training, schedule, pass_limits(config)),
            steps=count_steps(config, training),
            folder=RunFolder(locate(config.output)),
            heaviest=heaviest,
            history=ScoreHistory(config.eval.metric or task.metric, config.eval.patience),
        )

    def with_settings(self, settings: dict[str, object]) -> "TrainingJob":
        """For those that change who computes what, and not the updates."""
        config = load_config(self.config, settings)
        evaluation = self.evaluation and evaluation_feed(config, self.task, self.evaluation.index)
        training = replace(self.training, limits=pass_limits(config))
        return replace(self, config=config, training=training, evaluation=evaluation or None)

    @property
    def corpora(self) -> list[Index]:
        return [self.training.index, *super().corpora]

    @property
    def steps_done(self) -> int:
        return self.resume_from.step if self.resume_from else 0

    @property
    def steps_left(self) -> range:
        return range(self.steps_done + 1, self.steps + 1)

    def learning_rate(self, step: int) -> float:
        """No update is wasted on a rate of zero, at either end."""
        train = self.config.train
        peak, warmup = float(train.learning_rate), math.ceil(train.warmup * self.steps)
        if step <= warmup:
            return peak * step / warmup
        left = (self.steps - step + 1) / (self.steps - max(warmup, 1) + 1)
        shapes = {"linear": left, "cosine": math.sin(left * math.pi / 2) ** 2, "constant": 1.0}
        return peak * shapes[train.decay]

    @property
    def keeps_best(self) -> bool:
        """The best weights wait in their checkpoint."""
        return self.config.eval.keep_best and self.config.checkpoint.keep > 0

    def evaluates_after(self, step: int) -> bool:
        """The saved model is always scored. The last update is too, if it has rivals."""
        every, at = self.config.eval.every, self.config.eval.at or ()
        if not (every or at) or not self.evaluation:
            return False
        if step == self.steps:
            first = min(filter(None, (every, *at)))
            return self.keeps_best and (first < self.steps or bool(self.history.scores))
        return step in at or bool(step and every and step % every == 0)


def evaluation_feed(config: Config, task: Task, index: Index) -> EvaluationFeed:
    rows = config.eval.batch_size
    return EvaluationFeed(task, index, EVAL_ROWS[0] if rows == "auto" else rows)


def count_steps(config: Config, index: Index) -> int:
    train = config.train
    return train.max_steps or Schedule(len(index), train.batch_size, train.seed).steps_in(
        train.epochs
    )


def with_task_defaults(config: Config, task: Task) -> Config:
    """The choices that need no cluster."""
    settings = flatten(config.model_dump())
    defaults = task.defaults | {"eval.metric": task.metric}
    chosen = {key: value for key, value in defaults.items() if settings[key] in ("auto", None)}
    model = task.model.pinned if "@" in str(config.model) else task.model.name
    return load_config(config, chosen, {"model": model, "task": task.name})


def with_cropping_decided(config: Config, task: Task, on_gpu: bool) -> tuple[Config, Task]:
    """A cropped window needs a pass of its own, or a mask. On a GPU, neither would repay it."""
    if task.name != "speech":
        return config, task
    if config.speech.crop == "auto":
        config = load_config(config, {"speech.crop": False if on_gpu else _CROP_ON_CPU_S})
    return config, task.with_config(config)
