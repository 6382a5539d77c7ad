"""The folder that `label` writes, and the like of it that a run keeps for its long recordings."""

from dataclasses import dataclass
from typing import Any

from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location, children, remove_if_empty
from whisper_ray.storage.json_files import json_document, read_json
from whisper_ray.storage.ownership import OwnedFolder

LABEL_FORMAT = 1
PREPARED = "prepared"  # in a run's folder
MANIFEST, LEFT_OUT, PAGE = "manifest.jsonl", "left-out.jsonl", "label.html"
_HEARD, _RECORD = "heard", "label.json"


@dataclass(frozen=True)
class LabelFolder:
    path: Location
    heard_in: Location | None = None
    """A run's manifests share what was heard."""

    @classmethod
    def of_run(cls, prepared: Location, name: str) -> "LabelFolder":
        return cls(prepared / name, prepared)

    @property
    def manifest(self) -> Location:
        return self.path / MANIFEST

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.path, "label")

    @property
    def heard(self) -> OwnedFolder:
        return OwnedFolder((self.heard_in or self.path) / _HEARD, "label")

    def outputs(self) -> list[Location]:
        return [self.path / name for name in (MANIFEST, LEFT_OUT, PAGE, _HEARD)]

    def require_free(self) -> None:
        self.files.require_free([MANIFEST, LEFT_OUT, PAGE])
        self.heard.require_free([_RECORD])

    def require_same(self, identity: dict[str, Any]) -> None:
        """Refuses to replace a manifest of other recordings, or by another model."""
        if not (file := self.heard.path / _RECORD).is_file():
            return
        require_format(file, (stored := read_json(file)).get("format"), LABEL_FORMAT)
        if changed := [key for key, value in identity.items() if stored.get(key) != value]:
            raise UserError(
                f"output={self.path} holds other labels: there is a change in the {changed[0]}.\n"
                "To start again, set overwrite=true, or choose another output."
            )

    def write_record(self, identity: dict[str, Any]) -> None:
        self.heard.write(_RECORD, json_document({"format": LABEL_FORMAT, **identity}))


def remove_prepared(prepared: Location, but: set[str]) -> None:
    """Of a run that starts again. What was heard stays while any manifest does."""
    for folder in children(prepared) if prepared.is_dir() else ():
        if folder.is_dir() and folder.name not in but and not (but and folder.name == _HEARD):
            OwnedFolder(folder, "label").clear()
    remove_if_empty(prepared)
