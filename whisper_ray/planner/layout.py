"""One way to run a job. Layouts differ in speed and memory, and make the same updates."""

from dataclasses import dataclass
from typing import Any

from whisper_ray.config import Config
from whisper_ray.data.schedule import PassLimits
from whisper_ray.tasks.protocols import Shape

# What the engine tells DeepSpeed, whose defaults take gigabytes whatever the model.
BUCKET_ELEMENTS = 50_000_000  # reduced, or gathered, at once
GROUP_ELEMENTS = 50_000_000  # stepped at once, which takes a copy of their gradients
LIVE_ELEMENTS = 100_000_000  # that ZeRO-3 keeps gathered

# A CPU gains nothing from large passes, and a GPU is idle in small ones.
PASS_TOKENS = {"cpu": 4096, "cuda": 16384}
OVERHEAD_TOKENS = {"cpu": 128, "cuda": 1024}
EVAL_ROWS = (16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Layout:
    device: str
    workers: int
    precision: str
    stage: int
    offload: str
    recompute: bool
    rows: int
    tokens: int
    """With `rows`, the most in one pass."""
    eval_rows: int
    eval_on_host: bool
    background: bool

    @property
    def itemsize(self) -> int:
        """Of the weights that a pass uses. Stage 0 keeps them in fp32, and autocasts."""
        return 2 if self.stage and self.precision != "fp32" else 4

    def fill(self, row: Shape) -> Shape:
        """The fullest pass of such rows."""
        return row._replace(rows=max(1, min(self.rows, self.tokens // (row.source + row.target))))

    def settings(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "workers": self.workers,
            "train.precision": self.precision,
            "zero.stage": self.stage,
            "zero.offload": self.offload,
            "train.gradient_checkpointing": self.recompute,
            "train.micro_batch_size": self.rows,
            "train.micro_batch_tokens": self.tokens,
            "eval.batch_size": self.eval_rows,
            "eval.on_host": self.eval_on_host,
            "checkpoint.background": self.background,
        }


def pass_limits(config: Config) -> PassLimits:
    train = config.train
    rows, tokens = train.micro_batch_size, train.micro_batch_tokens
    unplanned = PASS_TOKENS[config.device] if rows == "auto" else 2**62
    return PassLimits(
        max_rows=train.batch_size if rows == "auto" else rows,
        max_tokens=unplanned if tokens == "auto" else tokens,
        min_passes=1 if train.accumulation == "auto" else train.accumulation,
        overhead_tokens=OVERHEAD_TOKENS[config.device],
    )
