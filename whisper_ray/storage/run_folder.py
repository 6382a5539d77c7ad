"""A run's folder: which files it holds, and how they are claimed and cleared."""

import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from whisper_ray.config.limits import read_yaml
from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location, children, remove_if_empty
from whisper_ray.storage.json_files import json_document, read_json
from whisper_ray.storage.ownership import OwnedFolder

RUN_FORMAT = 1
MANIFEST = "manifest.json"

BM25_FILES = (
    *(f"bm25-{name}.npy" for name in ("data", "indices", "indptr")),
    *(f"bm25-{name}.json" for name in ("vocabulary", "settings")),
)
_RECORD, _CONFIG = "run.json", "config.yaml"
# fmt: off
_FILES = (  # in the order of their removal: a run with a result is finished
    "result.json", "report.html", "predictions.jsonl", "baseline.jsonl", "rejected.jsonl",
    "metrics.jsonl", "trained.npy", "ray.log", _CONFIG, _RECORD,
)
_MODEL_FILES = (
    "config.json", "generation_config.json", "model.safetensors", "tokenizer.json",
    "tokenizer_config.json", "added_tokens.json", "preprocessor_config.json",
    "processor_config.json", "normalizer.json", "whisper_ray.json", "adapter_config.json",
    "adapter_model.safetensors", *BM25_FILES,
)
# fmt: on
_STEP = re.compile(r"step-\d{9}")
_IN_A_CHECKPOINT = re.compile(r"manifest\.json|rank-\d{5}-of-\d{5}\.safetensors")


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def record(self) -> Location:
        return self.path / _RECORD

    @property
    def config(self) -> Location:
        return self.path / _CONFIG

    @property
    def metrics(self) -> Location:
        return self.path / "metrics.jsonl"

    @property
    def result(self) -> Location:
        return self.path / "result.json"

    @property
    def rejected(self) -> Location:
        return self.path / "rejected.jsonl"

    @property
    def predictions(self) -> Location:
        return self.path / "predictions.jsonl"

    @property
    def baseline(self) -> Location:
        return self.path / "baseline.jsonl"

    @property
    def trained(self) -> Location:
        return self.path / "trained.npy"

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def model(self) -> Location:
        return self.path / "model"

    @property
    def adapter(self) -> Location:
        return self.path / "adapter"

    @property
    def checkpoints(self) -> Location:
        return self.path / "checkpoints"

    @property
    def log(self) -> Location:
        return self.path / "ray.log"

    @property
    def files(self) -> OwnedFolder:
        return owned(self.path)

    def outputs(self) -> list[Location]:
        """All that the run may replace, but for its config, which `train` also takes."""
        files = (self.path / name for name in _FILES if name != _CONFIG)
        return [*files, self.model, self.adapter, self.checkpoints]

    def has_model(self) -> bool:
        """`config.json` is the last of a model's files to arrive."""
        owned(self.model).finish_replacing()
        return (self.model / "config.json").exists()

    def is_finished(self) -> bool:
        return self.record.is_file() and self.result.exists() and self.has_model()

    def read_record(self) -> dict[str, Any] | None:
        """What the run that started here wrote about itself; None if none has."""
        if not self.record.is_file():
            return None
        record = read_json(self.record)
        if "format" not in record:
            raise UserError(f"{self.record} is not a whisper-ray run's. Choose another output.")
        require_format(self.record, record["format"], RUN_FORMAT)
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        self._adopt_unrecorded()
        self.files.open(_RECORD)
        self.files.write(_RECORD, json_document({"format": RUN_FORMAT, **record}))

    def read_config(self) -> dict[str, Any]:
        """The settings that the run went by, even if its user has since edited `config.yaml`."""
        stored = (self.read_record() or {}).get("config")
        return dict(stored or read_yaml(self.config.read_bytes(), self.config, typed=True))

    def own_names(self) -> list[str]:
        self._adopt_unrecorded()
        return [name for name in self.files.names() if not self.files.is_edited(name)]

    def require_free(self, but: Container[str] = ()) -> None:
        """Refuses now whatever of the user's is in the way of a file that the run will write."""
        self._adopt_unrecorded()
        names = (name for name in reversed(_FILES) if name not in but)
        self.files.require_free(n for n in names if n != _CONFIG or not self.files.is_edited(n))
        for folder in (self.model, self.adapter):
            owned(folder).require_free(_MODEL_FILES)
        if not self.record.exists():
            self._require_nothing_of_another_run()
        owned(self.checkpoints).require_free([])
        for folder in checkpoint_folders(self.checkpoints):
            if _step_in(folder) not in (None, _step_of(folder)):
                raise UserError(f"{folder} is a copy of another checkpoint. Give it another name.")
            if _step_in(folder) is None:  # a whole one may have been brought back from a backup
                owned(folder).require_free(_checkpoint_files(folder))

    def remove_checkpoints(self) -> None:
        self._adopt_unrecorded()
        for folder in checkpoint_folders(self.checkpoints):
            remove_checkpoint(folder)
        remove_if_empty(self.checkpoints)

    def remove_model(self) -> None:
        self._adopt_unrecorded()
        for folder in (self.model, self.adapter):
            owned(folder).clear(first=["config.json"])

    def clear(self) -> None:
        """Removes all that the run wrote, and nothing else."""
        self._adopt_unrecorded()
        if self.files.record.exists():
            self.files.remove(self.result.name)
            self.remove_checkpoints()
            self.remove_model()
            self.files.clear(first=_FILES)

    def _require_nothing_of_another_run(self) -> None:
        """A folder that is copied here brings its hidden record, and would pass for this run's."""
        for folder in (self.model, self.adapter, *checkpoint_folders(self.checkpoints)):
            if any((folder / name).exists() for name in owned(folder).names()) or _step_in(folder):
                raise UserError(
                    f"{folder} is from another run, and would be overwritten. "
                    "Move it, or choose another output."
                )

    def _adopt_unrecorded(self) -> None:
        """A run of release 0.1 has no record of its files, so its format's names serve."""
        if self.files.record.exists() or "identity" not in (record := self.read_record() or {}):
            return
        for folder in (self.model, self.adapter) if "model_step" in record else ():
            if folder.is_dir() and not owned(folder).record.exists():
                owned(folder).adopt(_MODEL_FILES)
        for folder in checkpoint_folders(self.checkpoints):
            if folder.is_dir():
                owned(folder).adopt([], opened=_checkpoint_files(folder))
        is_a_copy = "config" in record  # of a later run, made without its hidden files
        self.files.adopt(set(_FILES) - (set() if is_a_copy else {self.trained.name}), [_RECORD])


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def owned(folder: Location) -> OwnedFolder:
    """A run's folder, or any inside it."""
    return OwnedFolder(folder, "train")


def checkpoint_folder(root: Location, step: int) -> Location:
    return root / f"step-{step:09d}"


def checkpoint_folders(root: Location) -> list[Location]:
    """Newest first. A copy under another name, such as `step-000000004-keep`, is the user's."""
    found = children(root) if root.is_dir() else []
    return [folder for folder in reversed(found) if _STEP.fullmatch(folder.name)]


def remove_checkpoint(folder: Location) -> None:
    if _step_in(folder) in (None, _step_of(folder)):  # a copy has the record of its original
        owned(folder).clear(first=[MANIFEST])  # or a part could seem damaged


def _step_of(folder: Location) -> int:
    return int(folder.name.removeprefix("step-"))


def _step_in(folder: Location) -> int | None:
    with suppress(UserError, FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return read_json(folder / MANIFEST).get("step")
    return None


def _checkpoint_files(folder: Location) -> list[str]:
    names = (file.name for file in children(folder)) if folder.is_dir() else ()
    return [name for name in names if _IN_A_CHECKPOINT.fullmatch(name)]
