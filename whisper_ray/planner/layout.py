"""One way to run a job. Layouts differ in speed and memory, and make the same updates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from whisper_ray.data.schedule import PassLimits
from whisper_ray.tasks.base import Shape

# What the engine tells DeepSpeed, whose defaults take gigabytes whatever the model.
BUCKET_ELEMENTS = 50_000_000  # reduced, or gathered, at once
GROUP_ELEMENTS = 50_000_000  # stepped at once, which takes a copy of their gradients
LIVE_ELEMENTS = 100_000_000  # that ZeRO-3 keeps gathered

# A CPU gains nothing from large passes, and a GPU is idle in small ones.
PASS_TOKENS = {"cpu": 4096, "cuda": 16384}
OVERHEAD_TOKENS = {"cpu": 128, "cuda": 1024}
EVAL_ROWS = (16, 8, 4, 2, 1)

KEYS = {
    "device": "device",
    "workers": "workers",
    "precision": "train.precision",
    "stage": "zero.stage",
    "offload": "zero.offload",
    "recompute": "train.gradient_checkpointing",
    "rows": "train.micro_batch_size",
    "tokens": "train.micro_batch_tokens",
    "eval_rows": "eval.batch_size",
    "eval_on_host": "eval.on_host",
    "background": "checkpoint.background",
    "accumulation": "train.accumulation",
}
"""The config key of each of a layout's fields."""

LayoutSpec = Mapping[str, Any]
"""By field of `Layout`, what the config asks for: a value, or `auto` for the planner to choose."""


class StorageSpec(NamedTuple):
    checkpoints: int
    """The most that are kept at once, the best among them."""
    on_bucket: bool


@dataclass(frozen=True)
class Layout:
    """Its defaults suit one CPU."""

    device: str = "cpu"
    workers: int = 1
    precision: str = "fp32"
    stage: int = 0
    offload: str = "none"
    recompute: bool = False
    rows: int = 2**31
    tokens: int = PASS_TOKENS["cpu"]
    """With `rows`, the most in one pass."""
    eval_rows: int = EVAL_ROWS[0]
    eval_on_host: bool = False
    background: bool = True
    accumulation: int = 1

    @property
    def itemsize(self) -> int:
        """Of the weights that a pass uses. Stage 0 keeps them in fp32, and autocasts."""
        return 2 if self.stage and self.precision != "fp32" else 4

    def fill(self, row: Shape) -> Shape:
        """The fullest pass of such rows."""
        return row._replace(rows=max(1, min(self.rows, self.tokens // (row.source + row.target))))

    @property
    def pass_limits(self) -> PassLimits:
        return PassLimits(self.rows, self.tokens, self.accumulation, OVERHEAD_TOKENS[self.device])

    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in KEYS.items()}
