"""A sweep's folder: which files it holds, and how they are claimed and cleared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location, children, remove_if_empty
from whisper_ray.storage.json_files import json_document, read_json
from whisper_ray.storage.label_folder import PREPARED, remove_prepared
from whisper_ray.storage.ownership import OwnedFolder
from whisper_ray.storage.run_folder import RunFolder

SWEEP_FORMAT = 1
CLEARING = "is_being_removed"  # so that a kill in the middle leaves nothing that seems finished

_RECORD = "sweep.json"
_FILES = (
    "result.json",
    "report.html",
    "best.yaml",
    "ranking.txt",
    "curves.png",
    "ray.log",
    _RECORD,
)


@dataclass(frozen=True)
class SweepFolder:
    path: Location

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.path, "tune")

    def trial(self, number: int) -> RunFolder:
        return RunFolder(self.path / "trials" / f"trial-{number:03d}")

    def outputs(self) -> list[Location]:
        return [*(self.path / name for name in _FILES), self.path / "trials"]

    def read_record(self) -> dict[str, Any] | None:
        if not (file := self.path / _RECORD).is_file():
            return None
        record = read_json(file)
        if "format" not in record:
            raise UserError(f"{file} is not a whisper-ray sweep's. Choose another output.")
        require_format(file, record["format"], SWEEP_FORMAT)
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        self.files.open(_RECORD)
        self.files.write(_RECORD, json_document(record | {"format": SWEEP_FORMAT}))

    def own_names(self) -> list[str]:
        self._adopt_unrecorded()
        return [name for name in self.files.names() if not self.files.is_edited(name)]

    def require_free(self, overwrite: bool) -> None:
        """Refuses now whatever of the user's is in the way of the sweep, or of any trial."""
        self._adopt_unrecorded()
        but = RunFolder(self.path).own_names() if overwrite else ()
        self.files.require_free(name for name in (*reversed(_FILES), "run.json") if name not in but)
        OwnedFolder(self.path / "trials", "tune").require_free([])
        count = len((self.read_record() or {}).get("trials", ()))
        for number, trial in self._trials().items():
            if number >= count and trial.record.exists():
                raise UserError(f"{trial.path} is no trial of this sweep. Move it.")
            if overwrite or not trial.is_finished():
                trial.require_free()

    def clear(self) -> None:
        """Removes all that the sweep wrote, and nothing else."""
        self._adopt_unrecorded()
        if self.files.record.exists():
            if record := self.read_record():
                self.write_record(record | {CLEARING: True})
            self.files.remove("result.json")
            for trial in self._trials().values():
                trial.clear()
            remove_if_empty(self.path / "trials")
            self.files.clear(first=_FILES)

    def _trials(self) -> dict[int, RunFolder]:
        folders = children(root) if (root := self.path / "trials").is_dir() else []
        named = (re.fullmatch(r"trial-(\d{3}|[1-9]\d{3,8})", folder.name) for folder in folders)
        return {int(name[1]): self.trial(int(name[1])) for name in named if name}

    def _adopt_unrecorded(self) -> None:
        """A sweep of release 0.1 has no record of its files, so its format's names serve."""
        if not self.files.record.exists() and "identity" in (self.read_record() or {}):
            self.files.adopt(_FILES, opened=[_RECORD])


def clear_output(path: Location, prepared: Sequence[Location] = ()) -> None:
    """For `overwrite=true`: removes the run or the sweep that is there, but for these."""
    remove_prepared(path / PREPARED, but={file.parent.name for file in prepared})
    for folder in (SweepFolder(path), RunFolder(path)):
        folder.clear()
