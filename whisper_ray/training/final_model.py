"""What a rank does after its last update."""

import time
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from whisper_ray.checkpoints.manifest import Damaged, committed_checkpoint
from whisper_ray.checkpoints.reader import weights_in
from whisper_ray.checkpoints.saved_model import save_model
from whisper_ray.checkpoints.tensor_file import Read
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.runs.events import Phase, Report, Saved, begin
from whisper_ray.storage.run_folder import checkpoint_folder
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine
from whisper_ray.training.eval_scheduler import EvalScheduler


def save_and_score(
    job: TrainingJob,
    context: DistributedContext,
    engine: Engine,
    evaluations: EvalScheduler,
    last: int,
    announce: Report,
) -> None:
    started = time.perf_counter()
    begin(announce, Phase.SAVING)
    step = (job.keeps_best and evaluations.history.best) or last
    if step != job.exported_step:
        step = _export(job, context, engine, step, last)
    engine.close()
    context.barrier()
    announce(Saved(step, time.perf_counter() - started))
    evaluations.evaluate_saved(step)


def _export(
    job: TrainingJob, context: DistributedContext, engine: Engine, step: int, last: int
) -> int:
    """Returns the step whose weights are now in `model/`."""
    if step != last and context.of_leader(context.is_leader and _save_earlier(job, step)):
        return step
    gathered = engine.weights()
    if context.is_leader:
        _save(job, partial(_next, gathered), last)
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
            _save(job, read, step)
    except Damaged:
        return False
    return True


def _save(job: TrainingJob, read: Read, step: int) -> None:
    save_model(job.task, job.task.model, read, job.folder, step)


def _next(weights: Iterator[tuple[str, Tensor]], wanted: str) -> Tensor:
    name, weight = next(weights)
    assert name == wanted
    return weight
