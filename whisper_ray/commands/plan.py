"""The `plan` verb, and the plan that `train` makes for itself."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.config import Config, load_config
from whisper_ray.errors import UserError
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.jobs import count_steps, with_cropping_decided, with_task_defaults
from whisper_ray.locations import Location
from whisper_ray.planner.hardware import GIB, Hardware, named
from whisper_ray.planner.plan import Plan
from whisper_ray.planner.workload import Workload
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder
from whisper_ray.tasks import find_model
from whisper_ray.tasks.cost_model import CostModel, cost_model_for
from whisper_ray.tasks.protocols import Task
from whisper_ray.tasks.published import PUBLISHED


def plan(config: Config, terminal: Terminal) -> dict[str, Any]:
    hardware = named(config.hardware) or measure_hardware(config, _refuse_to_wait, trials=0)
    if config.data.train:
        inputs = JobInputs.load(config, terminal)
        config = with_task_defaults(config, inputs.task)
        terminal.begin("Planning")
        return plan_for(config, inputs, hardware).report(count_steps(config, inputs.training))
    terminal.begin("Planning")
    cost_model = cost_model_for(_shape_of(config), config)
    workload = Workload.at_worst(cost_model.longest, config)
    return Plan.make(config, cost_model, workload, hardware).report(config.train.max_steps)


def _shape_of(config: Config) -> dict[str, Any]:
    if config.model in PUBLISHED and not Path(config.model).exists():
        return PUBLISHED[config.model]
    return find_model(config).read_json("config.json")


def _refuse_to_wait(reason: str) -> None:
    raise UserError(f"{reason}\nTo plan meanwhile, name the card, as in hardware.gpu=a100-80gb.")


def cost_model_of(task: Task, config: Config) -> CostModel:
    if not config.eval.beams and (task.model.folder() / "generation_config.json").is_file():
        beams = task.model.read_json("generation_config.json").get("num_beams")
        config = load_config(config, {"eval.beams": beams})
    return cost_model_for(task.model.read_json("config.json"), config)


def plan_for(
    config: Config,
    inputs: JobInputs,
    hardware: Hardware,
    preferring: dict[str, Any] | None = None,
) -> Plan:
    config, task = with_cropping_decided(config, inputs.task, hardware.card is not None)
    cost_model = cost_model_of(task, config)
    workload = Workload.of(task, inputs.training, inputs.held_out, cost_model.longest, config)
    return Plan.make(config, cost_model, workload, hardware, preferring)


def require_room(
    report: dict[str, Any], config: Config, folder: RunFolder, terminal: Terminal
) -> None:
    """Refuses now what would fail later, for want of memory or of disk."""
    if not report["fits"] and config.train.check_memory:
        more = "`whisper-ray plan` shows the parts. To try it anyway, set train.check_memory=false."
        raise UserError(f"{wording.refusal(report)}\n{more}", {"plan": report})
    parts = report["disk_parts_gib"]
    least = parts["checkpoint"] + parts["model"]
    require_disk(report["disk_gib"], least, folder.path, terminal.warn)


def require_disk(
    needed_gib: float,
    least_gib: float,
    output: Location,
    warn: Callable[[str], None],
    what: str = "run",
) -> None:
    """Refuses below `least_gib`, and warns below `needed_gib`. A bucket has no limit."""
    if not isinstance(output, Path):
        return
    shards = (*output.glob("checkpoints/*/rank-*"), *output.glob("*/*/checkpoints/*/rank-*"))
    reusable = sum(file.stat().st_size for file in shards)
    disk = next(folder for folder in (output, *output.absolute().parents) if folder.exists())
    free = (shutil.disk_usage(disk).free + reusable) / GIB
    message = (
        f"The disk of output={output} has {free:.1f} GiB free, and the {what} can take "
        f"{needed_gib:.1f}. Free some, lower checkpoint.keep, or choose another output."
    )
    if free < least_gib:
        raise UserError(message)
    if free < needed_gib:
        warn(message)


def fetch(task: Task, hardware: Hardware, terminal: Terminal) -> None:
    """On a cluster the trainers' nodes fetch their own copies, and this one may need none."""
    task.model.require_whole()
    if not hardware.has_ray:
        terminal.begin(f"Fetching {task.model.name}")
        with terminal.for_libraries():  # the Hub draws its own bar
            task.model.folder_with_weights()
