"""Cuts a `Config` into the narrow specs that the layers below take."""

from whisper_ray.config import Config
from whisper_ray.config.sources import settings_of
from whisper_ray.data.schedule import ScheduleSpec
from whisper_ray.job.jobs import OptimizerSpec
from whisper_ray.planner.layout import KEYS, LayoutSpec, StorageSpec
from whisper_ray.reporting.page import ReportSpec
from whisper_ray.tasks import create_task
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.specs import NO_SKILLS, NetworkSpec, TaskSpec, TrainableSpec


def task_spec(config: Config) -> TaskSpec:
    train, timestamps = config.train, config.predict.timestamps is True
    generation = (config.eval.beams, config.eval.max_tokens, timestamps, config.retrieval.beams)
    return TaskSpec(
        config.data,
        config.speech,
        config.augment,
        config.text,
        config.eval.normaliser,
        NetworkSpec(train.dropout, *generation, config.predict.words),
        TrainableSpec(train.freeze_encoder, config.lora, train.seed, config.model or ""),
        config.skills if config.skills.keep else NO_SKILLS,
        config.decode,
        config.retrieval,
    )


def task_of(config: Config) -> Task:
    task = create_task(config.model, task_spec(config), config.task)
    task.require_precision(config.train.precision)
    return task


def schedule_spec(config: Config) -> ScheduleSpec:
    return ScheduleSpec(config.train.batch_size, config.train.seed)


def layout_spec(config: Config) -> LayoutSpec:
    settings = settings_of(config)
    return {name: settings[key] for name, key in KEYS.items()}


def storage_spec(config: Config) -> StorageSpec:
    keep, has_best = config.checkpoint.keep, config.eval.between_updates and config.eval.keep_best
    return StorageSpec(keep and keep + has_best, on_bucket="://" in (config.output or ""))


def optimizer_spec(config: Config) -> OptimizerSpec:
    train = config.train
    rate = (float(train.learning_rate), train.warmup, train.decay)
    limits = (train.weight_decay, train.max_grad_norm)
    return OptimizerSpec(*rate, *limits, config.zero.compile_adam, train.relative_rates is True)


def report_spec(config: Config) -> ReportSpec:
    models = (str(config.model), config.eval.against)
    return ReportSpec(*models, config.eval.metric, config.report.audio, schedule_spec(config))
