"""A Ray job runs in a copy of its working folder, which is deleted when the job ends."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from whisper_ray.config import Config
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate
from whisper_ray.tracking.address import require_own_store, sqlite_file, tracking_uri


def require_persistent(key: str, name: str) -> Location:
    if _vanishes(location := locate(name)):
        raise UserError(
            f"{key}={name} is inside the job's working folder, which Ray deletes when the job "
            f"ends.\nSet {key} to a URI, or to an absolute path on storage that outlives the job."
        )
    return location


def persistent_output(config: Config, warn: Callable[[str], None]) -> Location:
    assert config.output is not None
    output = require_persistent("output", config.output)
    require_own_store(uri := tracking_uri(config, output))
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
