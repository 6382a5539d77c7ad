"""Runs a job that trains nothing, in this process or on Ray."""

import gc
from collections.abc import Callable
from dataclasses import dataclass

from whisper_ray import process
from whisper_ray.cluster.nodes import running_ray
from whisper_ray.errors import RunError
from whisper_ray.job.feeds import in_a_thread
from whisper_ray.job.jobs import Job
from whisper_ray.launch.recovery import Crash
from whisper_ray.locations import Location
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Event
from whisper_ray.training.allocator import release_freed_memory, reuse_freed_memory

_MOST_ROWS_WITHOUT_RAY = 1000  # beyond that, decoding beside the model repays Ray's start
_OUT_OF_MEMORY = "Memory ran out. Lower eval.batch_size, or set eval.on_host=true."


@dataclass
class InferenceSupervisor:
    """It starts lost workers again on what is left, and gives up on any other fault."""

    job: Job
    listener: Callable[[Event], None]
    what_is_left: Callable[[], Job] | None = None
    has_unsaved_work = wants_to_finish = False

    def next_job(self, crash: Crash | None) -> Job:
        if crash and crash.is_out_of_memory:
            raise RunError(_OUT_OF_MEMORY)
        if crash and crash.is_a_fault_in_code:
            raise RunError(f"A worker failed.\n{crash.error}")
        return self.what_is_left() if crash and self.what_is_left else self.job

    def __call__(self, event: Event) -> None:
        self.listener(event)


def run(supervisor: InferenceSupervisor, rows: int, log: Location, terminal: Terminal) -> None:
    """`rows` are those that the job was planned for."""
    job = supervisor.job
    is_small = job.layout.workers == 1 and rows <= _MOST_ROWS_WITHOUT_RAY
    if rows > 1 and (running_ray() or not is_small):
        from whisper_ray.launch.launcher import Launcher

        return Launcher(log, terminal).run(supervisor)
    terminal.begin("Loading the model")
    import torch

    from whisper_ray.cluster.logs import logged_to
    from whisper_ray.training.distributed import DistributedContext
    from whisper_ray.training.evaluation import use_model

    context = DistributedContext(torch.device(job.layout.device), alone=True)
    if job.layout.device == "cpu" and process.is_ours:  # the allocator has no way back
        reuse_freed_memory()
    try:
        with logged_to(log, "transformers"):
            return use_model(job, context, in_a_thread, supervisor)
    except torch.OutOfMemoryError as error:
        raise RunError(_OUT_OF_MEMORY) from error
    finally:
        if job.layout.device == "cuda":  # a run may follow, and is planned for what is free
            gc.collect()
            torch.cuda.empty_cache()
        release_freed_memory()
