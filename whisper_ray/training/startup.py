"""What a rank does before its first update."""

import socket

from transformers import PreTrainedModel

from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.checkpoints.reader import CheckpointReader
from whisper_ray.errors import UserError
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import with_retries
from whisper_ray.runs.events import Began, Entered, Phase, Report, Warned, begin
from whisper_ray.tasks.adapters import adapt
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine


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
    adapt(model, job.task.spec.trainable)
    return model


def start_engine(job: TrainingJob, context: DistributedContext, announce: Report) -> Engine:
    def warn(message: str) -> None:
        announce(Warned(message))

    announce(Entered(Phase.LOADING))
    with context.busy_with("loading weights and building the optimizer"):
        engine = Engine(base_model(job), job, context, warn)
    heaviest = None
    if not job.has_room_to_spare:
        begin(announce, Phase.DRY_RUN)
        cost_model = job.task.cost_model(job.task.model.read_json("config.json"), job.task.spec)
        heaviest = cost_model.blank(job.heaviest)
    engine.dry_run(job.task.encode([]), heaviest)
    return engine


def restore(
    engine: Engine, checkpoint: Checkpoint, context: DistributedContext, announce: Report
) -> None:
    announce(Entered(Phase.LOADING))
    announce(Began(f"Restoring update {checkpoint.step}"))
    with context.busy_with(f"reading the checkpoint of update {checkpoint.step}"):
        reader = CheckpointReader(checkpoint, context)
        engine.restore(reader.read, checkpoint.counters)
        reader.verify()
