"""`whisper_ray.json` in a tuned T5's folder: what it needs beyond its weights to be used again."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from whisper_ray.errors import require_format
from whisper_ray.hub import ModelFiles
from whisper_ray.storage import write_json

_FILE, _FORMAT = "whisper_ray.json", 1


@dataclass(frozen=True)
class SavedSettings:
    task: str | None = None
    prefix: str = ""
    max_source_tokens: int = 512
    max_new_tokens: int = 0
    """Generation's limit is never lower."""
    longest_target: int = 0
    """Of those that it was tuned on, in tokens."""
    document_ids: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, model: ModelFiles) -> "SavedSettings":
        if not (model.folder() / _FILE).exists():
            return cls()
        stored = model.read_json(_FILE)
        require_format(f"model={model.name}: {_FILE}", stored.pop("format", None), _FORMAT)
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE, {"format": _FORMAT, **asdict(self)})
