"""One run in an MLflow store. Every call here can be made again without doubling anything."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from whisper_ray import process
from whisper_ray.redaction import redact
from whisper_ray.tracking.address import artifacts_of, lock_of, sqlite_file

_KEY_TAG = "whisper_ray.key"
_FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or its page shows traces
_SERVING_NEEDS = (
    "av cachetools filelock huggingface-hub numpy onnxruntime platformdirs psutil pyarrow pydantic "
    "pyyaml rich safetensors sentencepiece silero-vad soundfile soxr tenacity tokenizers torch "
    "transformers xxhash"
)
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the default takes minutes, and the tracker retries
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # it would print a password
}


@dataclass(frozen=True)
class Address:
    """A run's `key` is ours, and is stored before the run is made. So it is made only once."""

    uri: str
    experiment: str
    name: str
    key: str
    parent_key: str | None = None
    run_id: str | None = None


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


def quieten_mlflow() -> None:
    """Never from the sender's thread, which may outlast the verb that undoes this."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import_module("mlflow")  # which sets its own level
    process.set_log_level("mlflow", logging.WARNING)
    process.set_log_level("alembic", logging.WARNING)
    process.set_log_level("urllib3", logging.ERROR)
    # It asks for an example input, which would be the user's data.
    warnings.filterwarnings("ignore", ".*An input example was not provided")


@contextmanager
def opened_store(uri: str) -> Iterator[Any]:
    """Gives a client. Processes that create one sqlite store at once crash, so it holds a lock."""
    import mlflow

    if database := sqlite_file(uri):
        database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_of(database)) if database else nullcontext():
        yield mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


class StoredRun:
    def __init__(self, address: Address) -> None:
        """Finds the run, or makes it."""
        database = sqlite_file(address.uri)
        with opened_store(address.uri) as client:
            self._client = client
            found = client.get_experiment_by_name(address.experiment)
            artifacts = artifacts_of(database).as_uri() if database else None
            self._experiment = (
                found.experiment_id
                if found
                else client.create_experiment(address.experiment, artifacts, _FOR_TRAINING)
            )
        run = self._find(f"tags.`{_KEY_TAG}`", address.key) or self._find("run_id", address.run_id)
        run = run or self._create(address)
        self.id: str = run.info.run_id
        self._params = set(run.data.params)
        self._steps = {
            key: {point.step for point in client.get_metric_history(self.id, key)}
            for key in run.data.metrics
        }
        if run.info.status != "RUNNING":
            client.update_run(self.id, "RUNNING")

    def _find(self, field: str, value: str | None) -> Any:
        found = value and self._client.search_runs([self._experiment], f"{field} = '{value}'")
        return found[0] if found else None

    def _create(self, address: Address) -> Any:
        tags = {_KEY_TAG: address.key}
        if address.parent_key:
            if not (parent := self._find(f"tags.`{_KEY_TAG}`", address.parent_key)):
                raise LookupError("the sweep's own run is not there yet")
            tags["mlflow.parentRunId"] = parent.info.run_id
        return self._client.create_run(self._experiment, tags=tags, run_name=redact(address.name))

    def add_points(self, points: Sequence[Point]) -> None:
        """MLflow would keep both points of a step that a restart made again."""
        from mlflow.entities import Metric

        unique = {(point.key, point.step): point for point in reversed(points)}.values()
        new = [point for point in unique if point.step not in self._steps.get(point.key, ())]
        self._client.log_batch(self.id, metrics=[Metric(*point) for point in new])
        for point in new:
            self._steps.setdefault(point.key, set()).add(point.step)

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        new = {  # MLflow refuses to change one
            key: value
            for key, value in params.items()
            if value is not None and key not in self._params
        }
        self._client.log_batch(
            self.id,
            params=[Param(key, _shown(value)) for key, value in new.items()],
            tags=[RunTag(key, _shown(value)) for key, value in tags.items() if value is not None],
        )
        self._params |= new.keys()

    def add_file(self, name: str, content: str | bytes) -> None:
        """A report quotes the user's texts, which stay. Its other parts come redacted."""
        if isinstance(content, str):
            content = (content if name.endswith(".html") else redact(content)).encode()
        with tempfile.TemporaryDirectory(prefix="whisper-ray-") as folder:
            Path(folder, name).write_bytes(content)
            self._client.log_artifact(self.id, str(Path(folder, name)))

    def add_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """MLflow would append to a table that it has."""
        if rows and name not in {file.path for file in self._client.list_artifacts(self.id)}:
            table = {key: [row[key] for row in rows] for key in rows[0]}
            for key in table.keys() & {"id", "audio"}:
                table[key] = [redact(v) if isinstance(v, str) else v for v in table[key]]
            self._client.log_table(self.id, table, name)

    def add_model(self, folder: Path, takes_audio: bool, register_as: str | None) -> None:
        import mlflow.pyfunc
        from mlflow.models import ModelSignature
        from mlflow.types import ColSpec, Schema

        column = ColSpec("binary", "audio") if takes_audio else ColSpec("string", "text")
        with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
            mlflow.pyfunc.save_model(
                f"{scratch}/model",
                loader_module="whisper_ray.serving",
                data_path=str(folder),
                code_paths=[str(Path(__file__).parents[1])],
                signature=ModelSignature(Schema([column])),
                pip_requirements=[
                    f"{name}=={metadata.version(name).partition('+')[0]}"
                    for name in _SERVING_NEEDS.split()
                ],
            )
            self._client.log_artifacts(self.id, f"{scratch}/model", "model")
        if register_as:
            self._register(register_as)

    def _register(self, name: str) -> None:
        from mlflow.exceptions import MlflowException

        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        versions = self._client.search_model_versions(f"run_id = '{self.id}'")
        if name not in {version.name for version in versions}:
            source = f"{self._client.get_run(self.id).info.artifact_uri}/model"
            self._client.create_model_version(name, source, self.id)

    def end(self, status: str) -> None:
        self._client.set_terminated(self.id, status)


def _shown(value: Any) -> str:
    return redact(str(value))[:5000]  # MLflow's limit is a little higher
