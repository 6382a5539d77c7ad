"""The speed limit: our updates, as planned, on batches that are already in memory.

It takes `whisper-ray train`'s settings. No Ray, no decoding and no reporting is timed.
"""

import json
import sys

import torch

from benchmarks.harness.clock import Clock
from whisper_ray.config import load_config
from whisper_ray.data.corpora import load_splits
from whisper_ray.job.feeds import in_process
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.resolve import resolve
from whisper_ray.job.specs import task_of
from whisper_ray.planner.hardware import this_machine
from whisper_ray.training.allocator import reuse_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.startup import calibrate, start_engine


def train(words: list[str]) -> list[float]:
    config, hardware = load_config(*words, "workers=1"), this_machine(with_gpus=True)
    task = task_of(config)
    job = resolve(config, JobInputs(task, *load_splits(task, config.data)), hardware)
    job.folder.write_record({})
    reuse_freed_memory()
    context = DistributedContext(torch.device(hardware.device), alone=True)
    engine = start_engine(job, context, calibrate(job, context, in_process), lambda event: None)
    updates = [job.training.make(step, 0, 1) for step in job.steps_left]
    clock = Clock(job.folder.metrics)
    for update in updates:
        engine.apply(update, job.optimizer.learning_rate(update.step, job.steps))
        clock.tick()
    return clock.seconds


if __name__ == "__main__":
    print(json.dumps({"step_seconds": train(sys.argv[1:])}))
