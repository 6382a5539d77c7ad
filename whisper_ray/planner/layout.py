"""One way to run a job. Layouts differ in speed and memory, and make the same updates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from whisper_ray.data.passes import PassLimits
from whisper_ray.tasks.base import Shape

# What the engine tells DeepSpeed, whose defaults take gigabytes whatever the model.
BUCKET_ELEMENTS = 50_000_000  # reduced, or gathered, at once
GROUP_ELEMENTS = 50_000_000  # stepped at once, which takes a copy of their gradients
LIVE_ELEMENTS = 100_000_000  # that ZeRO-3 keeps gathered

# The most in a pass. A CPU gains nothing from more. A card takes what fits.
PASS_TOKENS = {"cpu": 4096, "cuda": 2**17}
EVAL_ROWS = {"cpu": (16, 8, 4, 2, 1), "cuda": (128, 64, 32, 16, 8, 4, 2, 1)}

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
    "graphs": "train.cuda_graphs",
    "pinned": "zero.pin_memory",
}
"""The config key of each of a layout's fields that can be chosen."""

LayoutSpec = Mapping[str, Any]
"""By field of `Layout`, what the config asks for: a value, or `auto` for the planner to choose."""


class StorageSpec(NamedTuple):
    checkpoints: int
    """The most that are kept at once, the best among them."""
    on_bucket: bool


def overhead_tokens(card_bytes: float | None, width: int) -> int:
    """The positions that take as long as launching a pass.

    Python spends the same on a layer of any size, and a position costs width squared. A card's
    speed is guessed from its memory, so coarsely that every start guesses the same.
    """
    if card_bytes is None:
        return Layout.overhead
    return min(2**33, 2 ** round(math.log2(max(card_bytes, 1) / 10))) // width**2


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
    eval_rows: int = EVAL_ROWS["cpu"][0]
    eval_on_host: bool = False
    background: bool = True
    accumulation: int = 1
    graphs: bool = False
    pinned: bool = False
    pads: bool = True
    overhead: int = 128
    """As in `PassLimits`."""

    @property
    def itemsize(self) -> int:
        """Of the weights that a pass uses."""
        return 4 if self.precision == "fp32" else 2

    @property
    def eval_precision(self) -> str:
        """A CPU generates in fp32, so that a run's scores are those that `evaluate` gives."""
        return "bf16" if self.eval_on_host else "fp32" if self.device == "cpu" else self.precision

    @property
    def evaluates_in_place(self) -> bool:
        """Generation hangs on sharded weights, because ranks write different lengths."""
        return self.stage < 3 and not self.eval_on_host and self.eval_precision == self.precision

    def fill(self, row: Shape) -> Shape:
        """The fullest pass of such rows."""
        return row._replace(rows=max(1, min(self.rows, self.tokens // (row.source + row.target))))

    @property
    def pass_limits(self) -> PassLimits:
        sizes = (self.rows, self.tokens, self.accumulation, self.overhead)
        return PassLimits(*sizes, self.pads)

    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in KEYS.items()}
