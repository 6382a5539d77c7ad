"""What MLflow gets of a run. It all comes from the run's folder, so it can be sent again later."""

from collections.abc import Callable
from typing import Any

from whisper_ray.config import flatten
from whisper_ray.config.schema import MlflowConfig
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, local_copy
from whisper_ray.redaction import without_secrets
from whisper_ray.reporting.page import without_audio
from whisper_ray.storage import RunFolder, json_document, read_json, read_json_lines, to_json
from whisper_ray.storage.run_folder import as_yaml
from whisper_ray.tasks import TASKS
from whisper_ray.tracking import Address, StoredRun, Tracker, tracking_uri

PATIENCE_S = 30.0
_UPLOAD_PATIENCE_S = 1800.0
_SAMPLES = 100
_PLANNED = ("hardware", "parameters", "trained_parameters", "device_gib", "host_gib")


class Publisher:
    """`record` is the folder's `run.json`, which the caller keeps."""

    def __init__(
        self,
        folder: RunFolder,
        settings: MlflowConfig,
        record: dict[str, Any],
        warn: Callable[[str], None],
    ) -> None:
        self._folder, self._settings, self._warn = folder, settings, warn
        self.uri = tracking_uri(settings.uri, folder.path)
        address = Address(
            self.uri,
            settings.experiment,
            record.get("tags", {}).get("mlflow.runName", folder.path.name),
            record["mlflow_key"],
            record.get("mlflow_parent_key"),
            record.get("mlflow_run_id"),
        )
        self.tracker = Tracker(address, warn)

    def describe(self, record: dict[str, Any]) -> None:
        settings, plan = self._folder.read_config(), record.get("plan", {})
        params = flatten(settings) | {f"plan.{key}": plan.get(key) for key in _PLANNED}
        tags = dict(record.get("tags", {}))

        def send(run: StoredRun) -> None:
            run.describe(params, tags)
            run.add_file("config.yaml", as_yaml(settings))
            run.add_file("plan.json", to_json(plan, indent=2))

        self.tracker.request(send)

    def log(self, row: dict[str, Any]) -> None:
        self.tracker.log(row["step"], {key: value for key, value in row.items() if key != "step"})

    def close(self, status: str, record: dict[str, Any], patience: float) -> dict[str, Any]:
        """Sends the run's outcome, and gives what the record must remember of that."""
        folder, settings, tracker = self._folder, self._settings, self.tracker
        tags, result = dict(record.get("tags", {})), None
        tracker.request(lambda run: run.describe({}, tags))
        if status != "FAILED" and (step := record.get("predictions_step")) is not None:
            rows = read_json_lines(folder.predictions)
            samples = rows[:: -(-len(rows) // _SAMPLES) or 1]
            tracker.request(lambda run: run.add_table(f"predictions-{step}.json", samples))
        if status == "FINISHED" and folder.result.exists():
            result = read_json(folder.result)
            summary = {f"seconds_{phase}": s for phase, s in result["seconds"].items()}
            summary |= {f"final_{name}": value for name, value in (result["final"] or {}).items()}
            for side in ("baseline", "final") if result.get("skills") else ():
                summary |= {f"skills_{side}_{k}": v for k, v in result["skills"][side].items()}
            tracker.log(result["steps"], summary)
            send_report(tracker, folder.report, settings)
        uploaded = record.get("mlflow_model")
        if result and (wanted := _wanted_model(settings, record)) not in (None, uploaded):
            takes_audio, uploaded = TASKS[result["task"]].reads_audio, wanted
            patience = max(patience, _UPLOAD_PATIENCE_S * tracker.is_answering)

            def upload(run: StoredRun) -> None:
                with local_copy(folder.model) as model:
                    run.add_model(model, takes_audio, settings.register_as)

            tracker.request(upload)
        sent = tracker.close(status, patience)
        changes = {"mlflow_run_id": tracker.run_id, "mlflow_pending": not sent}
        return changes | ({"mlflow_model": uploaded} if sent and uploaded else {})


def send_report(tracker: Tracker, report: Location, settings: MlflowConfig) -> None:
    if report.exists():
        page = report.read_bytes().decode()
        page = page if settings.log_audio else without_audio(page)
        tracker.request(lambda run: run.add_file(report.name, page))


def _wanted_model(settings: MlflowConfig, record: dict[str, Any]) -> list[Any] | None:
    wanted = settings.log_model or settings.register_as
    return [record.get("model_step"), settings.register_as] if wanted else None


def send_what_is_missing(
    folder: RunFolder,
    settings: MlflowConfig,
    status: str,
    warn: Callable[[str], None],
    tags: dict[str, Any] | None = None,
) -> bool:
    """For a run that has ended. Gives whether MLflow now has it all."""
    record = folder.read_record() or {}
    known = record.get("tags", {})
    is_current = _wanted_model(settings, record) in (None, record.get("mlflow_model"))
    is_current &= known | (tags or {}) == known and not record.get("mlflow_pending")
    if is_current or not record or not folder.config.exists():
        return True
    record = record | {"tags": known | (tags or {})}
    try:
        publisher = Publisher(folder, settings, record, warn)
    except UserError as error:
        warn(str(error))
        return False
    publisher.describe(record)
    for row in read_json_lines(folder.metrics):
        publisher.log(row)
    record |= publisher.close(status, record, PATIENCE_S)
    remember(folder, record)
    if record["mlflow_pending"]:
        warn(explain_missing(publisher.uri))
    return not record["mlflow_pending"]


def remember(folder: RunFolder, record: dict[str, Any]) -> None:
    """A server that answers late gives the run its id after `result.json` is written."""
    folder.write_record(record)
    if folder.result.exists():
        result, run_id = read_json(folder.result), record["mlflow_run_id"]
        if result["mlflow_run_id"] != run_id:
            folder.files.write(
                folder.result.name, json_document(result | {"mlflow_run_id": run_id})
            )


def explain_missing(uri: str) -> str:
    return (
        f"MLflow at {without_secrets(uri)} lacks some of the record. The output folder has it all: "
        "once the server answers, run the same command to send the rest."
    )
