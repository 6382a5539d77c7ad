"""What a rank does before its first update."""

import socket
from contextlib import closing
from typing import NamedTuple

import torch
from transformers import PreTrainedModel

from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.checkpoints.reader import CheckpointReader
from whisper_ray.errors import UserError
from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import with_retries
from whisper_ray.runs.events import Began, Entered, Phase, Report, Warned, begin
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.base import Calibration, Measured, Network
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine, EngineSpec, create_engine
from whisper_ray.training.evaluation import Placement


def require_shared_output(job: TrainingJob) -> None:
    folder = job.folder
    record = with_retries(lambda: folder.record.exists() and folder.read_record(), folder.record)
    if not record or record.get("start") != job.start:
        raise UserError(
            f"The node {socket.gethostname()} cannot see output={folder.path}.\n"
            "Choose a URI, or a folder on storage that every node mounts."
        )


def base_model(job: TrainingJob) -> PreTrainedModel:
    model = job.network.load(job.task.model.folder_with_weights())
    adapt(model, job.task.trainable(job.task.spec))
    return model


class Calibrated(NamedTuple):
    network: Network
    measured: Measured


def calibrate(job: TrainingJob, context: DistributedContext, streams: Streams) -> Calibrated:
    if not (calibration := job.task.calibration(job.training.index)):
        return Calibrated(job.network, Measured())
    measured = _measure(calibration, job, context, streams)
    return Calibrated(calibration.network_with(measured), measured)


def start_engine(
    job: TrainingJob, context: DistributedContext, calibrated: Calibrated, announce: Report
) -> Engine:
    def warn(message: str) -> None:
        announce(Warned(message))

    network, measured = calibrated
    with context.busy_with("loading weights and building the optimizer"):
        seed, idle = job.training.schedule.seed, job.task.encode([])
        spec = EngineSpec(job.layout, job.optimizer, seed, idle, measured)
        engine = create_engine(network.objective(base_model(job)), spec, context, warn)
    heaviest = None
    if not job.has_room_to_spare:
        begin(announce, Phase.DRY_RUN)
        cost_model = job.task.cost_model(job.task.model.read_json("config.json"), job.task.spec)
        heaviest = cost_model.blank(job.heaviest)
    engine.dry_run(heaviest)
    return engine


def _measure(
    calibration: Calibration, job: TrainingJob, context: DistributedContext, streams: Streams
) -> Measured:
    """Every rank gets what the leader finds."""
    placement, measured = Placement(job.layout, context), Measured()
    with context.busy_with("measuring the base model"), torch.no_grad():
        if context.is_leader:
            with closing(streams(calibration, range(1), context.rank, context.size)) as stream:
                base = placement.model(base_model(job))  # while the batches are made
                measured = calibration.measure(base.eval(), list(placement.batches(next(stream))))
        measured = context.of_leader(measured)
    return measured._replace(counters=job.resume_from.counters) if job.resume_from else measured


def restore(
    engine: Engine, checkpoint: Checkpoint, context: DistributedContext, announce: Report
) -> None:
    announce(Entered(Phase.LOADING))
    announce(Began(f"Restoring update {checkpoint.step}"))
    with context.busy_with(f"reading the checkpoint of update {checkpoint.step}"):
        reader = CheckpointReader(checkpoint, context)
        engine.restore(reader.read, checkpoint.counters)
        reader.verify()
