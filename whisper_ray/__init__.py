"""Fine-tune Whisper and mT5 on Ray and DeepSpeed, without paying for padding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from whisper_ray.api import (
    check,
    demo,
    doctor,
    evaluate,
    export,
    label,
    load,
    plan,
    predict,
    register_reader,
    train,
    tune,
)
from whisper_ray.callbacks import TrainingEvent
from whisper_ray.errors import Interrupted, RunError, UserError, WhisperRayError

if TYPE_CHECKING:
    from whisper_ray.config import Config

__all__ = [
    "Config",
    "Interrupted",
    "RunError",
    "TrainingEvent",
    "UserError",
    "WhisperRayError",
    "check",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "label",
    "load",
    "plan",
    "predict",
    "register_reader",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """`Config` takes a quarter of a second to import, which `--help` and Ray's helpers can save."""
    if name != "Config":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("whisper_ray.config").Config
