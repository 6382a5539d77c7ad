"""What a rank does after its last update."""

import time
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from whisper_ray.storage.run_folder import checkpoint_folder
from whisper_ray.training.checkpoint import committed_checkpoint
from whisper_ray.training.engine import Engine, Read
from whisper_ray.training.events import Damaged, Phase, Report, Saved, begin
from whisper_ray.training.examiner import Examiner
from whisper_ray.training.export import save_model
from whisper_ray.training.job import TrainingJob
from whisper_ray.training.restoring import weights_in
from whisper_ray.training.world import World


def save_and_score(
    job: TrainingJob, world: World, engine: Engine, examiner: Examiner, last: int, announce: Report
) -> None:
    started = time.perf_counter()
    begin(announce, Phase.SAVING)
    step = (job.keeps_best and examiner.standings.best) or last
    if step != job.exported_step:
        step = _export(job, world, engine, step, last)
    engine.close()
    world.barrier()
    announce(Saved(step, time.perf_counter() - started))
    examiner.evaluate_saved(step)


def _export(job: TrainingJob, world: World, engine: Engine, step: int, last: int) -> int:
    """Returns the step whose weights are now in `model/`."""
    if step != last and world.gather(world.leads and _save_earlier(job, step))[0]:
        return step
    gathered = engine.weights()
    if world.leads:
        _save(job, partial(_next, gathered))
    for _ in gathered:  # every rank takes part in the gathering
        pass
    return last  # if that is not the best, the result's warnings say so


def _save_earlier(job: TrainingJob, step: int) -> bool:
    """False if that step's checkpoint is gone or damaged."""
    checkpoint = committed_checkpoint(checkpoint_folder(job.folder.checkpoints, step))
    if not checkpoint:
        return False
    try:
        with weights_in(checkpoint) as read:
            _save(job, read)
    except Damaged:
        return False
    return True


def _save(job: TrainingJob, read: Read) -> None:
    save_model(job.network, job.task.model.folder_with_weights(), job.config, read, job.folder)


def _next(weights: Iterator[tuple[str, Tensor]], wanted: str) -> Tensor:
    name, weight = next(weights)
    assert name == wanted
    return weight
