"""The same loop in this process, without Ray or MLflow: for tests, profiling and experiments."""

import os

import torch

from whisper_ray.config import Config, load_config
from whisper_ray.data.corpora import load_splits
from whisper_ray.job.feeds import in_process
from whisper_ray.job.jobs import TrainingJob, with_task_defaults
from whisper_ray.runs.events import Event
from whisper_ray.tasks import create_task
from whisper_ray.tasks.protocols import Shape
from whisper_ray.training import loop
from whisper_ray.training.distributed import DistributedContext

_ONE_CPU = {"device": "cpu", "train.precision": "fp32", "zero.stage": 0}


def prepare(config: Config) -> TrainingJob:
    """With no cluster to ask, what the config leaves out suits one CPU."""
    config = load_config(_ONE_CPU, config)
    task = create_task(config)
    training, held_out = load_splits(task, config.data)
    job = TrainingJob.of(with_task_defaults(config, task), task, training, held_out, Shape(1, 2, 2))
    job.folder.write_record({})
    return job


def alone(device: str = "cpu") -> DistributedContext:
    if not torch.distributed.is_initialized():
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    return DistributedContext(torch.device(device))


def run(job: TrainingJob) -> list[Event]:
    events: list[Event] = []
    loop.run(job, alone(job.config.device), in_process, events.append)
    return events
