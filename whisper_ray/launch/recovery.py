"""Decides how a run goes on after it has lost its workers."""

import re
from dataclasses import dataclass, replace
from typing import Any

from whisper_ray.errors import RunError
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.planner.layout import KEYS, Layout
from whisper_ray.runs.events import Phase
from whisper_ray.tasks.base import Shape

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
    if not (changes := _less(job, crash)):
        raise RunError(
            f'Memory ran out in "{crash.phase}", and nothing more can shrink.\n'
            "Free some memory, or set lora.rank. `whisper-ray plan` shows more."
        )
    layout, (rows, source, target) = replace(job.layout, **changes), job.heaviest
    rows = max(1, min(rows, layout.rows, layout.tokens // (source + target)))
    words = " ".join(f"{KEYS[name]}={str(value).lower()}" for name, value in changes.items())
    return replace(job.with_layout(layout), heaviest=job.heaviest._replace(rows=rows)), words


def _less(job: TrainingJob, crash: Crash) -> dict[str, Any]:
    """Changes to the layout, by field."""
    layout, on_gpu = job.layout, job.layout.device == "cuda"
    no_copy = {"background": False} if layout.background else {}
    if on_gpu and not _ON_A_CARD.search(crash.error):  # passes take none of the host's memory
        return no_copy or ({"pinned": False} if layout.pinned else {})
    if layout.graphs:  # they keep memory of their own
        return {"graphs": False}
    changes = {}
    if crash.phase == Phase.EVALUATING:
        changes = _less_for_evaluation(layout)
    elif crash.phase in (Phase.DRY_RUN, Phase.TRAINING):
        changes = _less_for_passes(layout, job.heaviest)
    return changes or (_more_offload(layout) if on_gpu else no_copy)


def _more_offload(layout: Layout) -> dict[str, Any]:
    if layout.offload == "none":
        return {"offload": "optimizer", "stage": max(layout.stage, 2)}
    return {"offload": "all", "stage": 3} if layout.offload == "optimizer" else {}


def _less_for_evaluation(layout: Layout) -> dict[str, Any]:
    if layout.eval_rows > 1:
        return {"eval_rows": layout.eval_rows // 2}
    return {} if layout.eval_on_host else {"eval_on_host": True}


def _less_for_passes(layout: Layout, heaviest: Shape) -> dict[str, Any]:
    rows, source, target = heaviest
    if rows > 1:
        return {"rows": max(1, layout.rows // 2), "tokens": rows // 2 * (source + target)}
    return {} if layout.recompute else {"recompute": True}
