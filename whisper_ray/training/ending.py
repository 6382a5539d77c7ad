"""What a rank does after its last update."""

import time
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from whisper_ray.training import shards
from whisper_ray.training.checkpoint import Checkpoint, checkpoint_folder, committed_checkpoint
from whisper_ray.training.engine import Engine, Read
from whisper_ray.training.events import Began, Report, Saved
from whisper_ray.training.examiner import Examiner
from whisper_ray.training.export import save_model
from whisper_ray.training.job import TrainingJob
from whisper_ray.training.world import World


def save_and_score(
    job: TrainingJob, world: World, engine: Engine, examiner: Examiner, last: int, announce: Report
) -> None:
    started = time.perf_counter()
    announce(Began("Saving the model"))
    step = (job.keeps_best and examiner.standings.best) or last
    if step != job.exported_step:
        step = _export(job, world, engine, step, last)
    engine.close()
    world.barrier()
    announce(Saved(step, time.perf_counter() - started))
    examiner.evaluate_saved(step)


def _export(job: TrainingJob, world: World, engine: Engine, step: int, last: int) -> int:
    """Returns the step whose weights are now in `model/`."""
    folder = checkpoint_folder(job.folder.checkpoints, step)
    checkpoint = committed_checkpoint(folder) if step != last and world.leads else None
    if step != last and not world.gather(checkpoint is not None)[0]:
        step = last  # the result's warnings say so
    gathered = engine.weights() if step == last else iter(())
    if world.leads:
        read = _weights_in(checkpoint) if checkpoint else partial(_next, gathered)
        base = job.task.model.folder_with_weights()
        save_model(job.network, base, job.config, read, job.folder)
    for _ in gathered:  # every rank takes part in the gathering
        pass
    return step


def _weights_in(checkpoint: Checkpoint) -> Read:
    read = shards.reader(checkpoint)
    return lambda name: read(f"weight/{name}")


def _next(weights: Iterator[tuple[str, Tensor]], wanted: str) -> Tensor:
    name, weight = next(weights)
    assert name == wanted
    return weight
