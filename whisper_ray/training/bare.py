"""The same loop in this process, without Ray or MLflow: for tests, profiling and experiments."""

import os

import torch

from whisper_ray.job.feeds import in_process
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.runs.events import Event
from whisper_ray.training import loop
from whisper_ray.training.distributed import DistributedContext


def alone(device: str = "cpu") -> DistributedContext:
    if not torch.distributed.is_initialized():
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    return DistributedContext(torch.device(device))


def run(job: TrainingJob) -> list[Event]:
    """The job comes from `resolve_unplanned`."""
    events: list[Event] = []
    loop.run(job, alone(job.layout.device), in_process, events.append)
    return events
