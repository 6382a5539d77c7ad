"""Where `predict` keeps the rows that are done, and what they depend on."""

from dataclasses import dataclass
from typing import Any

from whisper_ray import storage
from whisper_ray.data.index import Index
from whisper_ray.data.index_cache import times_of_audio
from whisper_ray.errors import UserError, require_format
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.storage import OwnedFolder
from whisper_ray.tasks.base import Task

PREDICTION_FORMAT = 1
RECORD, DONE, REJECTED, LOG = "predict.json", "done.jsonl", "rejected.jsonl", "predict.log"

_TEXT_KEYS = {"prefix", "max_source_tokens", "max_target_tokens", "max_unknown"}
_PIN, _WORDS = "model commit", "choice of predict.words"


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

    def pinned(self, model: str | None) -> str | None:
        """A Hub model, at the commit that the first rows came from."""
        pin = (self.read_record() or {}).get(_PIN) or ""
        return pin if pin.partition("@")[0] == model else model

    def require_same(self, identity: dict[str, Any], task: Task, index: Index) -> None:
        """Refuses to add to rows that came of anything else."""
        stored = self.read_record() or {}
        stored = {_WORDS: False} | stored if stored else {}
        now = identity | _as_release_1_stored(stored, task, index)
        if changed := [key for key, value in now.items() if stored.get(key, value) != value]:
            raise UserError(
                f"{self.path} holds other predictions: there is a change in the {changed[0]}.\n"
                "To go on with them, restore that. To start again, set overwrite=true, or choose "
                "another output."
            )

    def forget_cut_rows(self, task: Task, index: Index) -> None:
        """Release 0.1 cut sources and answers in silence. Rows near its limits are made again."""
        if self.is_of_release_1():
            rows = storage.read_json_lines(self.path / DONE)
            whole = (row for row in rows if not task.may_be_cut(index, row))
            self.files.write(DONE, storage.json_lines(whole))

    def write_record(self, identity: dict[str, Any], model: ModelFiles, kind: str) -> None:
        formats = sorted({*(self.read_record() or {}).get("formats", ()), kind})
        record = {"format": PREDICTION_FORMAT, **identity, "formats": formats}
        self.files.open(RECORD)
        pin = model.pinned if model.commit else None
        self.files.write(RECORD, storage.json_document(record | {_PIN: pin}))


def identify_predictions(task: Task, index: Index, precision: str) -> dict[str, Any]:
    network, text = task.spec.network, task.spec.text.model_dump(include=_TEXT_KEYS)
    return {
        "model's files": task.model.digest(),
        "task": task.name,
        "input": [index.fingerprint, index.facts.get("languages"), index.facts.get("translated")],
        "audio": index.audio_digest,
        "settings": [network.beams, network.max_tokens, network.timestamps],
        _WORDS: network.words,
        "text settings": [text, network.documents_ranked],
        "decode settings": task.spec.decode.model_dump(),
        "precision": precision,
    }


def _as_release_1_stored(stored: dict[str, Any], task: Task, index: Index) -> dict[str, Any]:
    if "model" not in stored:
        return {}
    return {"model": task.model.fingerprint(), "files of audio": times_of_audio(index)}
