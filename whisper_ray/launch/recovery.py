"""Decides how a run goes on after it has lost its workers."""

import re
from dataclasses import dataclass, replace
from typing import Any

from whisper_ray.config.schema import ZeroConfig
from whisper_ray.errors import RunError
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.runs.events import Phase

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED|running low on memory"
)
_ON_A_CARD = re.compile(r"CUDA|ALLOC_FAILED")
_DEATH = re.compile(r"Died|died|Unavailable|ObjectLost|Connection (closed|reset)|NCCL|gloo")


@dataclass(frozen=True)
class Crash:
    phase: Phase
    error: str
    """As Ray Train saw it: a traceback, or its word on a dead process."""
    kernel_killed: bool
    """A node's kernel killed something for want of memory meanwhile."""

    @property
    def is_out_of_memory(self) -> bool:
        return self.kernel_killed or bool(_OUT_OF_MEMORY.search(self.error))

    @property
    def is_a_fault_in_code(self) -> bool:
        """As against a death, which the workers that survive it see as a broken connection."""
        return "Traceback" in self.error and not _DEATH.search(self.error)

    @property
    def cause(self) -> str:
        return self.error.strip().splitlines()[-1][:300] if self.is_a_fault_in_code else "one died"


def with_less_memory(job: TrainingJob, crash: Crash) -> tuple[TrainingJob, str]:
    """The same updates in less memory, and what was changed."""
    settings = _less(job, crash)
    if not settings:
        raise RunError(
            f'Memory ran out in "{crash.phase}", and nothing more can shrink.\n'
            "Free some memory, or set lora.rank. `whisper-ray plan` shows more."
        )
    job = job.with_settings(settings)
    limits, (rows, source, target) = job.training.limits, job.heaviest
    rows = max(1, min(rows, limits.max_rows, limits.max_tokens // (source + target)))
    changes = " ".join(f"{key}={str(value).lower()}" for key, value in settings.items())
    return replace(job, heaviest=job.heaviest._replace(rows=rows)), changes


def _less(job: TrainingJob, crash: Crash) -> dict[str, Any]:
    config, on_gpu = job.config, job.config.device == "cuda"
    no_copy = {"checkpoint.background": False} if config.checkpoint.background else {}
    if on_gpu and not _ON_A_CARD.search(crash.error):  # passes take none of the host's memory
        return no_copy
    settings = {}
    if crash.phase == Phase.EVALUATING:
        settings = _less_for_evaluation(job)
    elif crash.phase in (Phase.DRY_RUN, Phase.TRAINING):
        settings = _less_for_passes(job)
    return settings or (_more_offload(config.zero) if on_gpu else no_copy)


def _more_offload(zero: ZeroConfig) -> dict[str, Any]:
    if zero.offload == "none":
        return {"zero.offload": "optimizer", "zero.stage": max(int(zero.stage), 2)}
    return {"zero.offload": "all", "zero.stage": 3} if zero.offload == "optimizer" else {}


def _less_for_evaluation(job: TrainingJob) -> dict[str, Any]:
    if job.evaluation and job.evaluation.batch_size > 1:
        return {"eval.batch_size": job.evaluation.batch_size // 2}
    return {} if job.config.eval.on_host else {"eval.on_host": True}


def _less_for_passes(job: TrainingJob) -> dict[str, Any]:
    limits, (rows, source, target) = job.training.limits, job.heaviest
    if rows > 1:
        return {
            "train.micro_batch_size": max(1, limits.max_rows // 2),
            "train.micro_batch_tokens": rows // 2 * (source + target),
        }
    recomputes = job.config.train.gradient_checkpointing is True
    return {} if recomputes else {"train.gradient_checkpointing": True}
