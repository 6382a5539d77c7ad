"""What a sweep searches: the settings that change the result, and those that change only speed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.config.schema import Range
from whisper_ray.errors import UserError

BATCH_SIZE = "train.batch_size"
SPEED_KEYS = (
    "train.accumulation",
    "train.micro_batch_size",
    "train.micro_batch_tokens",
    "train.gradient_checkpointing",
    "workers",
    "zero.stage",
    "zero.offload",
    "zero.compile_adam",
)
# These make the measure, or the sweep itself.
_FIXED = (
    "output",
    "overwrite",
    "task",
    "device",
    "data.eval",
    "data.split_seed",
    "eval.",
    "tune.",
    "mlflow.",
    "hardware.",
)
_STILL_OPEN = ("eval.beams",)
_GRID_POINTS = 4
LARGEST_GRID, _MOST_TIMED = 100_000, 1000
_RATE_SPAN, _RATE_SPAN_WITH_LORA = 10, 5  # times the usual rate, either way

Settings = dict[str, Any]


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool
    is_whole: bool

    def tidy(self, value: float) -> float:
        """Three digits read better, and a fourth changes nothing."""
        rounded = round(value) if self.is_whole else float(f"{value:.3g}")
        return min(max(rounded, self.low), self.high)

    def points(self, count: int) -> list[float]:
        spaced = (np.geomspace if self.log else np.linspace)(self.low, self.high, count)
        return list(dict.fromkeys(map(self.tidy, spaced.tolist())))

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


Dimension = list[Any] | Interval


@dataclass(frozen=True)
class Space:
    learning: dict[str, Dimension]
    speed: dict[str, list[Any]]

    @classmethod
    def of(cls, config: Config, usual: Config, examples: int) -> "Space":
        """`usual` is the config with its task's defaults."""
        return cls.over(config.tune.space or _around(usual, examples), config)

    @classmethod
    def over(cls, given: Mapping[str, list[Any] | Range], config: Config) -> "Space":
        if config.data.eval_share and (
            key := next((k for k in given if k.startswith("data.")), None)
        ):
            raise UserError(
                f"tune.space: {key} would change what data.eval_share holds out. Set data.eval."
            )
        is_grid = config.tune.search == "grid"
        dimensions = {key: _dimension(key, values, is_grid) for key, values in given.items()}
        lists = {key: values for key, values in dimensions.items() if isinstance(values, list)}
        speed = {key: values for key, values in lists.items() if key in SPEED_KEYS and values[1:]}
        space = cls({k: v for k, v in dimensions.items() if k not in speed}, speed)
        if is_grid and space.size > LARGEST_GRID:
            raise UserError(
                f"tune.space makes a grid of {space.size:,} points, and the limit is "
                f"{LARGEST_GRID:,}. Give it fewer values, or set tune.search=optuna."
            )
        if (timed := math.prod(map(len, speed.values()))) > _MOST_TIMED:
            raise UserError(
                f"tune.space has {timed:,} layouts to time, and the limit is {_MOST_TIMED:,}. "
                f"Give fewer values to {' or '.join(speed)}."
            )
        return space

    @property
    def size(self) -> float:
        """Of the learning curves in it."""
        return math.prod(
            len(d) if isinstance(d, list) else math.inf for d in self.learning.values()
        )

    def varies(self, *prefixes: str) -> bool:
        return any(key.startswith(prefixes) for key in self.learning)

    def describe(self) -> Settings:
        return {
            key: d if isinstance(d, list) else {"min": d.low, "max": d.high, "log": d.log}
            for key, d in (self.learning | self.speed).items()
        }


def _around(usual: Config, examples: int) -> Mapping[str, list[Any] | Range]:
    rate, batch = float(usual.train.learning_rate), min(usual.train.batch_size, examples)
    span = _RATE_SPAN_WITH_LORA if usual.lora.rank else _RATE_SPAN
    low, high = (float(f"{value:.2g}") for value in (rate / span, rate * span))
    halved = [batch // 2] if batch % 2 == 0 else []
    return {
        "train.learning_rate": Range(min=low, max=high, log=True),
        BATCH_SIZE: [*halved, batch] + [2 * batch] * (2 * batch <= examples),
        "train.accumulation": [1, 2, 4],
    }


def _dimension(key: str, values: list[Any] | Range, is_grid: bool) -> Dimension:
    if key.startswith(_FIXED) and key not in _STILL_OPEN:
        raise UserError(
            f"tune.space: {key} must be the same for every trial, or they could not be compared. "
            "Set it outside the space."
        )
    if isinstance(values, list):
        return [value for at, value in enumerate(values) if value not in values[:at]]
    if values.min >= values.max or (values.log and values.min <= 0):
        raise UserError(f"tune.space: {key} needs a min below its max, and above 0 if it is log.")
    try:
        low, high = (
            flatten(load_config({key: end}).model_dump())[key] for end in (values.min, values.max)
        )
    except UserError as error:
        raise UserError(f"tune.space: {error}") from None
    if type(low) not in (int, float):
        raise UserError(f"tune.space: {key} is not a number. Give it a list of values.")
    interval = Interval(low, high, values.log, is_whole=isinstance(low, int))
    if key == BATCH_SIZE:  # doublings meet at equal counts of examples, and other sizes seldom do
        return [low * 2**power for power in range((high // low).bit_length())]
    if values.points or is_grid or key in SPEED_KEYS:
        return interval.points(values.points or _GRID_POINTS)
    return interval
