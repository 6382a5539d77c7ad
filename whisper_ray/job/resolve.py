"""From a `Config` to a `Job`. Each `auto` is decided by the task, or else by the planner."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.config import Config, load_config
from whisper_ray.config.schema import EvalConfig
from whisper_ray.config.sources import settings_of
from whisper_ray.data.corpora import load_splits
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import Schedule
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.job.feeds import EvaluationFeed, TrainingFeed
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.jobs import CheckupJob, Job, RecordSpec, TrainingJob
from whisper_ray.job.score_history import ScoreHistory
from whisper_ray.job.specs import (
    layout_spec,
    optimizer_spec,
    report_spec,
    schedule_spec,
    storage_spec,
    task_of,
    task_spec,
)
from whisper_ray.locations import locate
from whisper_ray.planner.hardware import Hardware
from whisper_ray.planner.layout import PASS_TOKENS, Layout, LayoutSpec, overhead_tokens
from whisper_ray.planner.workload import Workload
from whisper_ray.storage import RunFolder
from whisper_ray.tasks import find_model, tasks_for
from whisper_ray.tasks.base import CostModel, Shape, Task
from whisper_ray.tasks.published_shapes import PUBLISHED
from whisper_ray.tasks.specs import TaskSpec, TrainableSpec

if TYPE_CHECKING:  # the planner imports transformers, which can wait until Ray is starting
    from whisper_ray.planner.plan import Plan


def resolve(
    config: Config,
    inputs: JobInputs,
    hardware: Hardware,
    resume_from: Checkpoint | None = None,
    preferring: LayoutSpec | None = None,
) -> TrainingJob:
    """Its `record.plan` says whether it fits."""
    config, task = _decided(config, inputs)
    plan = plan_for(config, replace(inputs, task=task), hardware, preferring)
    left = count_steps(config, inputs.training) - (resume_from.step if resume_from else 0)
    job = _training_job(config, task, inputs, plan.layout, plan.budget.heaviest, plan.report(left))
    return replace(job, resume_from=resume_from, has_room_to_spare=plan.has_room_to_spare)


def resolve_unplanned(config: Config) -> TrainingJob:
    """For `training.bare`. With no cluster to ask, what the config leaves out suits one CPU."""
    asked = {name: value for name, value in layout_spec(config).items() if value != "auto"}
    device, task = asked.get("device", "cpu"), task_of(config)
    tokens = 2**62 if "rows" in asked else PASS_TOKENS[device]
    cost_model = _cost_model(task)
    overhead = overhead_tokens(2**36 if device == "cuda" else None, cost_model.attention_width)
    layout = replace(Layout(tokens=tokens, pads=cost_model.pads, overhead=overhead), **asked)
    training, held_out = load_splits(task, config.data)
    inputs = JobInputs(task, task.examples_to_train_on(training, None), held_out, given=training)
    job = _training_job(*_decided(config, inputs), inputs, layout, Shape(1, 2, 2), {})
    job.folder.write_record({})
    return job


def resolve_inference(config: Config, task: Task, index: Index, hardware: Hardware) -> Job:
    from whisper_ray.planner.plan import plan_evaluation

    cost_model, must_fit = _cost_model(task), config.train.check_memory
    longest = task.longest_evaluated(index, cost_model.longest)
    layout = plan_evaluation(layout_spec(config), cost_model, longest, hardware, must_fit)
    feed = EvaluationFeed(task, index, layout.eval_rows)
    return Job(task, layout, feed, config.train.max_restarts)


def resolve_checkup(hardware: Hardware, workers: int) -> CheckupJob:
    """One pass of whisper-tiny's shape, which a CPU too makes in a few seconds."""
    card, shape = hardware.card, PUBLISHED["openai/whisper-tiny"]
    rows, spec = 16 if card else 1, TaskSpec()
    settings = {"train.micro_batch_size": rows, "train.batch_size": rows * workers}
    settings |= {"workers": workers, "zero.stage": 0}
    config = load_config(settings)
    cost_model = tasks_for(shape, None, None)[0].cost_model(shape, spec)
    row = cost_model.longest if card else Shape(1, 500, 100)
    workload = replace(Workload.at_worst(row, rows * workers), evaluated=None)
    plan = _plan(config, cost_model, spec.trainable, workload, hardware, None)
    heaviest, size = plan.budget.heaviest, plan.budget.device_bytes
    return CheckupJob(cost_model, plan.layout, heaviest, size, hardware.precisions)


def plan_for(
    config: Config, inputs: JobInputs, hardware: Hardware, preferring: LayoutSpec | None = None
) -> Plan:
    config, task = _decided(config, inputs)
    task.require_precision(config.train.precision)
    limit = (cost_model := _cost_model(task)).longest
    workload = Workload.of(task, inputs.training, inputs.held_out, limit, schedule_spec(config))
    return _plan(config, cost_model, task.trainable(task.spec), workload, hardware, preferring)


def plan_without_data(config: Config, hardware: Hardware) -> Plan:
    """For rows as long as the config allows. A published model needs no download."""
    is_published = config.model in PUBLISHED and not Path(config.model).exists()
    shape = PUBLISHED[str(config.model)] if is_published else None
    shape = shape or find_model(config.model).read_json("config.json")
    task, *_ = tasks_for(shape, config.model, config.task)
    task.require_precision(config.train.precision)
    cost_model = task.cost_model(shape, spec := task_spec(config))
    workload = Workload.at_worst(cost_model.longest, config.train.batch_size)
    return _plan(config, cost_model, task.trainable(spec), workload, hardware, None)


def with_task_defaults(config: Config, inputs: JobInputs) -> Config:
    task = inputs.task.with_spec(task_spec(config))
    settings, defaults = settings_of(config), {"train.relative_rates": False} | task.defaults()
    defaults["eval.metric"] = task.metric
    rate, steps = defaults["train.learning_rate"], count_steps(config, inputs.training)
    defaults["train.learning_rate"] = task.rate_for(float(rate), steps)
    chosen = {key: value for key, value in defaults.items() if settings[key] in ("auto", None)}
    model = task.model.pinned if "@" in str(config.model) else task.model.name
    return load_config(config, chosen, {"model": model, "task": task.name})


def count_steps(config: Config, index: Index) -> int:
    schedule = Schedule(len(index), *schedule_spec(config))
    return config.train.max_steps or schedule.steps_in(config.train.epochs)


def check_evaluation(settings: EvalConfig, inputs: JobInputs, in_sweep: bool = False) -> None:
    """Refuses now what the first evaluation would."""
    task, held_out = inputs.task, inputs.held_out
    if settings.patience and not ((settings.between_updates or in_sweep) and held_out):
        raise UserError("eval.patience counts evaluations. Set data.eval and eval.every too.")
    if held_out:
        targets = [example["target"] for example in held_out.examples([0])]
        known = ["loss", *task.score(targets, targets)]
        if settings.metric not in known:
            raise UserError(
                f"eval.metric={settings.metric} is not a score of task={task.name}."
                f"{did_you_mean(str(settings.metric), known)} Give one of {', '.join(known)}."
            )


def _decided(config: Config, inputs: JobInputs) -> tuple[Config, Task]:
    config = with_task_defaults(config, inputs)
    return config, inputs.task.with_spec(task_spec(config))


def _cost_model(task: Task) -> CostModel:
    model, spec = task.model, task.spec
    if not spec.network.beams and (model.folder() / "generation_config.json").is_file():
        beams = model.read_json("generation_config.json").get("num_beams")
        spec = replace(spec, network=replace(spec.network, beams=beams))
    return task.cost_model(model.read_json("config.json"), spec)


def _plan(
    config: Config,
    cost_model: CostModel,
    trainable: TrainableSpec,
    workload: Workload,
    hardware: Hardware,
    preferring: LayoutSpec | None,
) -> Plan:
    from whisper_ray.planner.memory import MemoryEstimator
    from whisper_ray.planner.model_profile import ModelProfile
    from whisper_ray.planner.plan import Plan

    profile = ModelProfile(cost_model, trainable)
    specs = (layout_spec(config), storage_spec(config))
    return Plan.make(MemoryEstimator(profile, workload, hardware, *specs), preferring)


def _training_job(
    config: Config,
    task: Task,
    inputs: JobInputs,
    layout: Layout,
    heaviest: Shape,
    plan: dict[str, Any],
) -> TrainingJob:
    schedule, held_out = Schedule.of(inputs.training, schedule_spec(config)), inputs.held_out
    return TrainingJob(
        task,
        layout,
        EvaluationFeed(task, held_out, layout.eval_rows) if held_out else None,
        config.train.max_restarts,
        TrainingFeed(task, inputs.training, schedule, layout.pass_limits, layout.graphs),
        steps=count_steps(config, inputs.training),
        optimizer=optimizer_spec(config),
        eval=config.eval,
        checkpoint=config.checkpoint,
        record=RecordSpec(settings_of(config), plan, config.mlflow, report_spec(config)),
        folder=RunFolder(locate(str(config.output))),
        heaviest=heaviest,
        history=ScoreHistory(config.eval.metric or task.metric, config.eval.patience),
        probes=task.probes(inputs.training, held_out) if config.skills.probe else None,
    )
