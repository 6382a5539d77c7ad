"""Where `predict` keeps the rows that are done, and what they depend on."""

from dataclasses import dataclass
from typing import Any

from whisper_ray import storage
from whisper_ray.config import Config, load_config
from whisper_ray.data.index import Index
from whisper_ray.data.stored import times_of_audio
from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location
from whisper_ray.storage import OwnedFolder
from whisper_ray.task import Task
from whisper_ray.tasks.text.task import TextTask

PREDICTION_FORMAT = 1
RECORD, DONE, REJECTED, LOG = "predict.json", "done.jsonl", "rejected.jsonl", "predict.log"

_TEXT_KEYS = {"prefix", "max_source_tokens", "max_target_tokens", "max_unknown"}
_PIN = "model commit"


@dataclass(frozen=True)
class ProgressFolder:
    path: Location

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.path, "predict")

    def read_record(self) -> dict[str, Any] | None:
        if not (file := self.path / RECORD).is_file():
            return None
        record = storage.read_json(file)
        if "format" not in record:
            raise UserError(f"{file} is not from `whisper-ray predict`. Choose another output.")
        require_format(file, record["format"], PREDICTION_FORMAT)
        if not self.files.record.exists() and "formats" in record:  # release 0.1 kept none
            self.files.adopt([REJECTED, "ray.log", ".lock"], opened=[RECORD, DONE])
        return record

    def is_of_release_1(self) -> bool:
        return "model" in (self.read_record() or {})

    def require_free(self) -> None:
        self.read_record()
        self.files.require_free([RECORD, DONE, REJECTED, LOG])

    def pinned(self, config: Config) -> Config:
        """With the Hub model's commit that the first rows came from."""
        pin = "" if config.overwrite else (self.read_record() or {}).get(_PIN) or ""
        is_same = pin.partition("@")[0] == config.model
        return load_config(config, {"model": pin}) if is_same else config

    def require_same(self, config: Config, task: Task, index: Index) -> None:
        """Refuses to add to rows that came of anything else."""
        stored, identity = self.read_record() or {}, _identity(config, task, index)
        now = identity | _as_release_1_stored(stored, task, index)
        if changed := [key for key, value in now.items() if stored.get(key, value) != value]:
            raise UserError(
                f"{self.path} holds other predictions: there is a change in the {changed[0]}.\n"
                "To go on with them, restore that. To start again, set overwrite=true, or choose "
                "another output."
            )

    def forget_cut_rows(self, task: Task, index: Index) -> None:
        """Release 0.1 cut sources and answers in silence. Rows near its limits are made again."""
        stored = self.read_record() or {}
        if "model" not in stored or not isinstance(task, TextTask):
            return
        rows, sources = storage.read_json_lines(self.path / DONE), index.column("length")
        limit = min(task.saved.max_new_tokens or sources.max() + 16, task.speller.limits["target"])
        answers = task.speller.tokenizer.encode([row["text"] for row in rows])
        is_limited = stored["settings"][1] is not None  # by eval.max_tokens
        whole = (
            row
            for row, tokens in zip(rows, answers, strict=True)
            if sources[row["position"]] < task.saved.max_source_tokens
            and (is_limited or "ranking" in row or 2 * len(tokens) < limit)
        )
        self.files.write(DONE, storage.json_lines(whole))

    def write_record(self, config: Config, task: Task, index: Index) -> None:
        formats = {*(self.read_record() or {}).get("formats", ()), config.predict.format}
        pin = task.model.pinned if task.model.commit else None
        record = {"format": PREDICTION_FORMAT, **_identity(config, task, index)}
        self.files.open(RECORD)
        self.files.write(
            RECORD, storage.json_document(record | {_PIN: pin, "formats": sorted(formats)})
        )


def _identity(config: Config, task: Task, index: Index) -> dict[str, Any]:
    return {
        "model's files": task.model.digest(),
        "task": task.name,
        "input": [index.fingerprint, index.facts.get("languages"), index.facts.get("translated")],
        "audio": index.audio_digest,
        "settings": [config.eval.beams, config.eval.max_tokens, config.predict.timestamps],
        "text settings": [config.text.model_dump(include=_TEXT_KEYS), config.retrieval.beams],
        "precision": config.train.precision,
    }


def _as_release_1_stored(stored: dict[str, Any], task: Task, index: Index) -> dict[str, Any]:
    if "model" not in stored:
        return {}
    return {"model": task.model.fingerprint(), "files of audio": times_of_audio(index)}
