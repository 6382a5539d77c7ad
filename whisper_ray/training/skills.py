"""Runs a task's probes on the base model and on the saved one, after training."""

import time
from contextlib import closing

import torch

from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import local_copy
from whisper_ray.runs.events import Began, Entered, Phase, Probed, Report
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.evaluation import Placement


def compare_skills(
    job: TrainingJob, context: DistributedContext, streams: Streams, announce: Report
) -> None:
    """Every rank calls this. Where there are several, two of them take a model each."""
    if not (probes := job.probes):
        return
    announce(Entered(Phase.EVALUATING))
    announce(Began("Comparing its skills with the base model's"))
    started, placement, found = time.perf_counter(), Placement(job.layout, context), {}
    if sides := ("final", "baseline")[context.rank :: context.size]:
        with closing(streams(probes, range(1), context.rank, context.size)) as stream:
            made = next(stream)
        batches = dict(zip(made, placement.batches(list(made.values())), strict=True))
    for side in sides:
        folder = job.folder.model if side == "final" else job.task.model.folder_with_weights()
        with local_copy(folder) as local, context.busy_with("measuring skills"):
            model = placement.model(job.network.load(local))
            with torch.no_grad():
                found[side] = probes.measure(model, batches)
            del model
    skills = {side: scores for each in context.gather(found) for side, scores in each.items()}
    announce(Probed(skills["baseline"], skills["final"], time.perf_counter() - started))
