"""What a rank does before its first update."""

import socket

from transformers import PreTrainedModel

from whisper_ray.errors import UserError
from whisper_ray.locations import with_retries
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.blueprint import blueprint_for
from whisper_ray.training import shards
from whisper_ray.training.engine import Engine
from whisper_ray.training.events import Began, Report, Warned
from whisper_ray.training.job import TrainingJob
from whisper_ray.training.world import World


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
    adapt(model, job.config)
    return model


def start_engine(job: TrainingJob, world: World, announce: Report) -> Engine:
    """With the checkpoint's state, if the job has one."""
    config, checkpoint = job.config, job.resume_from
    read = shards.reader(checkpoint) if checkpoint else None

    def warn(message: str) -> None:
        announce(Warned(message))

    with world.doing("loading weights and building the optimizer"):
        engine = Engine(base_model(job), job.network, config, world, warn, read)
    heaviest = None
    if not job.has_room_to_spare:
        announce(Began("Trying the heaviest pass"))
        blueprint = blueprint_for(job.task.model.read_json("config.json"), config)
        heaviest = blueprint.blank(job.heaviest)
    engine.rehearse(job.task.encode([]), heaviest)
    if checkpoint and read:
        announce(Began(f"Restoring update {checkpoint.step}"))
        engine.restore(read, checkpoint.counters)
    return engine
