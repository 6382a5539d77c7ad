"""Fine-tune Whisper and mT5 on Ray and DeepSpeed, without paying for padding."""

from whisper_ray.api import (
    check,
    demo,
    evaluate,
    export,
    plan,
    predict,
    register_reader,
    train,
    tune,
)
from whisper_ray.config import Config
from whisper_ray.errors import Interrupted, RunError, UserError, WhisperRayError

__all__ = [
    "Config",
    "Interrupted",
    "RunError",
    "UserError",
    "WhisperRayError",
    "check",
    "demo",
    "evaluate",
    "export",
    "plan",
    "predict",
    "register_reader",
    "train",
    "tune",
]
