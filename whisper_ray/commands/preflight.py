"""What the verbs make sure of, or fetch, before any long work."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.config import Config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.job.jobs import Job
from whisper_ray.job.resolve import resolve_inference
from whisper_ray.locations import Location, locate
from whisper_ray.planner.hardware import GIB, Hardware, this_machine
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.tasks.base import Task
from whisper_ray.tracking.address import require_own_store, sqlite_file, tracking_uri


def require_persistent(key: str, name: str) -> Location:
    """A Ray job runs in a copy of its working folder, which is deleted when the job ends."""
    if _vanishes(location := locate(name)):
        raise UserError(
            f"{key}={name} is inside the job's working folder, which Ray deletes when the job "
            f"ends.\nSet {key} to a URI, or to an absolute path on storage that outlives the job."
        )
    return location


def persistent_output(config: Config, warn: Callable[[str], None]) -> Location:
    assert config.output is not None
    output = require_persistent("output", config.output)
    require_own_store(uri := tracking_uri(config.mlflow.uri, output))
    if _vanishes(sqlite_file(uri)):
        warn(
            "MLflow's store is inside the job's working folder, and will be deleted with it. "
            "To keep that record as well as the output's own, set mlflow.uri."
        )
    return output


def _vanishes(location: Location | None) -> bool:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or "{}")
    in_a_copy = bool(job.get("runtime_env", {}).get("working_dir"))
    return in_a_copy and isinstance(location, Path) and "working_dir_files" in location.parts


def require_disk(
    needed_gib: float,
    least_gib: float,
    output: Location,
    warn: Callable[[str], None],
    what: str = "run",
) -> None:
    """Refuses below `least_gib`, and warns below `needed_gib`. A bucket has no limit."""
    if not isinstance(output, Path):
        return
    shards = (*output.glob("checkpoints/*/rank-*"), *output.glob("*/*/checkpoints/*/rank-*"))
    reusable = sum(file.stat().st_size for file in shards)
    disk = next(folder for folder in (output, *output.absolute().parents) if folder.exists())
    free = (shutil.disk_usage(disk).free + reusable) / GIB
    message = (
        f"The disk of output={output} has {free:.1f} GiB free, and the {what} can take "
        f"{needed_gib:.1f}. Free some, lower checkpoint.keep, or choose another output."
    )
    if free < least_gib:
        raise UserError(message)
    if free < needed_gib:
        warn(message)


def fetch(task: Task, hardware: Hardware, terminal: Terminal) -> None:
    """On a cluster the trainers' nodes fetch their own copies, and this one may need none."""
    if not hardware.has_ray:
        terminal.begin(f"Fetching {task.model.name}")
        with terminal.for_libraries():  # the Hub draws its own bar
            task.model.folder_with_weights()


def inference_job(config: Config, task: Task, index: Index, terminal: Terminal) -> Job:
    """One row runs in this process, so no cluster is asked about it."""
    return _planned(config, task, index, terminal, is_alone=len(index) == 1)


def listening_job(config: Config, terminal: Terminal, task: Task, index: Index) -> Job:
    """Here even one recording is shared out, if it has several parts."""
    return _planned(config, task, index, terminal, is_alone=task.count_parts(index).sum() == 1)


def _planned(config: Config, task: Task, index: Index, terminal: Terminal, is_alone: bool) -> Job:
    terminal.begin("Planning")
    if is_alone:
        hardware = this_machine(config.device != "cpu")
    else:
        hardware = measure_hardware(config.device, config.workers, terminal.say)
    fetch(task, hardware, terminal)
    return resolve_inference(config, task, index, hardware)
