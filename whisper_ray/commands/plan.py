"""The `plan` verb: what a job needs, and how it would run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.config import Config
from whisper_ray.data.index import Unaligned
from whisper_ray.errors import UserError
from whisper_ray.job.inputs import JobInputs, Preparation
from whisper_ray.job.resolve import count_steps, plan_for, plan_without_data
from whisper_ray.planner.hardware import named
from whisper_ray.reporting.terminal import Terminal


def plan(config: Config, terminal: Terminal) -> dict[str, Any]:
    hardware = named(config.hardware)
    hardware = hardware or measure_hardware(
        config.device, config.workers, _refuse_to_wait, trials=0
    )
    inputs = None
    with suppress(_Unaligned):
        inputs = (
            JobInputs.load(config, terminal, preparation=Preparation(_do_without))
            if config.data.train
            else None
        )
    terminal.begin("Planning")
    if not inputs:
        return plan_without_data(config, hardware).report(config.train.max_steps)
    return plan_for(config, inputs, hardware).report(count_steps(config, inputs.training))


class _Unaligned(Exception):
    pass


def _do_without(config: Config, terminal: Terminal, corpora: Sequence[Unaligned]) -> None:
    terminal.say("data.train has recordings that are not aligned yet, so this is the worst case.")
    raise _Unaligned


def _refuse_to_wait(reason: str) -> None:
    raise UserError(f"{reason}\nTo plan meanwhile, name the card, as in hardware.gpu=a100-80gb.")
