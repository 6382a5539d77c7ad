"""The `plan` verb: what a job needs, and how it would run."""

from typing import Any

from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.config import Config
from whisper_ray.errors import UserError
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.resolve import count_steps, plan_for, plan_without_data
from whisper_ray.planner.hardware import named
from whisper_ray.reporting.terminal import Terminal


def plan(config: Config, terminal: Terminal) -> dict[str, Any]:
    hardware = named(config.hardware)
    hardware = hardware or measure_hardware(
        config.device, config.workers, _refuse_to_wait, trials=0
    )
    inputs = JobInputs.load(config, terminal) if config.data.train else None
    terminal.begin("Planning")
    if not inputs:
        return plan_without_data(config, hardware).report(config.train.max_steps)
    return plan_for(config, inputs, hardware).report(count_steps(config, inputs.training))


def _refuse_to_wait(reason: str) -> None:
    raise UserError(f"{reason}\nTo plan meanwhile, name the card, as in hardware.gpu=a100-80gb.")
