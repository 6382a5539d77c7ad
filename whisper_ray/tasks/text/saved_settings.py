"""`whisper_ray.json` in a tuned T5's folder: what it needs beyond its weights to be used again."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from whisper_ray.errors import require_format
from whisper_ray.hub import ModelFiles
from whisper_ray.storage import write_json

_FILE = "whisper_ray.json"
_FORMAT = 2  # a file with no `document_tokens` is still of format 1, which every release reads
_IF_SET = ("document_tokens", "scores_only_ids", "kept_tokens")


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
    document_tokens: list[list[int]] = field(default_factory=list)
    """How the model spells each. If there are none, as the tokenizer does."""
    scores_only_ids: bool = False
    """It was trained to tell apart only the tokens that an id can hold."""
    kept_tokens: list[int] = field(default_factory=list)
    """If its vocabulary was trimmed: each entry's number in the one that it had before."""

    @classmethod
    def read(cls, model: ModelFiles) -> "SavedSettings":
        if not (model.folder() / _FILE).exists():
            return cls()
        stored = model.read_json(_FILE)
        if (found := stored.pop("format", None)) != 1:
            require_format(f"model={model.name}: {_FILE}", found, _FORMAT)
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def write(self, folder: Path) -> None:
        stored = {key: value for key, value in vars(self).items() if value or key not in _IF_SET}
        write_json(folder / _FILE, {"format": _FORMAT if self.document_tokens else 1, **stored})
