"""Applies updates: in plain torch at stage 0, and else through DeepSpeed, which only this knows."""

from collections.abc import Callable

from torch import nn

from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine.base import Engine, EngineSpec
from whisper_ray.training.engine.plain import PlainEngine
from whisper_ray.training.engine.zero import ZeroEngine

__all__ = ["Engine", "EngineSpec", "create_engine"]


def create_engine(
    objective: nn.Module, spec: EngineSpec, context: DistributedContext, warn: Callable[[str], None]
) -> Engine:
    """Takes over the objective's `model`, whose weights may still be mapped from their files."""
    if spec.layout.stage:
        return ZeroEngine(objective, spec, context, warn)
    return PlainEngine(objective, spec, context)
