"""Finds a model, by folder or Hub id, and reads its small files without importing torch."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, copy_missing, locate, with_retries

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_WEIGHTS = (
    ["model.safetensors", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*-of-*.bin"],
)


@dataclass(frozen=True)
class ModelFiles:
    """`name` is an absolute folder, a URI or a Hub id, so that it means the same on every node."""

    name: str

    @classmethod
    def find(cls, name: str) -> "ModelFiles":
        if isinstance(remote := locate(name), RemotePath):
            return cls(str(_model_folder(name, remote)))
        folder = Path(name).expanduser()
        if not folder.exists():
            if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
                raise UserError(f"model={name}: there is no such folder.")
            return cls(name)
        return cls(str(_model_folder(name, folder.resolve())))

    def folder(self) -> Path:
        """Holds at least the configs and the tokenizer."""
        return self.fetch(_SMALL_FILES)

    def folder_with_weights(self) -> Path:
        for patterns in _WEIGHTS:
            folder = self.fetch(_SMALL_FILES + patterns)
            if any(any(folder.glob(pattern)) for pattern in patterns):
                return folder
        raise UserError(
            f"model={self.name} has no model.safetensors or pytorch_model.bin. "
            "If it is on the Hub, run once with the network on."
        )

    def fingerprint(self) -> str:
        """Of the weights alone, so that a new model card changes nothing."""
        folder = self.folder_with_weights()
        kinds = (sorted(f for pattern in kind for f in folder.glob(pattern)) for kind in _WEIGHTS)
        digest = sha256()
        for path in next(filter(None, kinds)):
            with path.open("rb") as file:
                digest.update(file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    def read_json(self, file: str) -> dict[str, Any]:
        path = self.folder() / file
        try:
            return dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise UserError(
                f"model={self.name} has no {file}. Copy it from the model that it was tuned from."
            ) from None
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object ({error}). Restore it.") from None

    def fetch(self, patterns: list[str]) -> Path:
        if Path(self.name).is_absolute():
            return Path(self.name)
        if isinstance(remote := locate(self.name), RemotePath):
            return _copy_here(remote, patterns)
        return _download(self.name, tuple(patterns))


def _model_folder(name: str, folder: Location) -> Location:
    try:
        for candidate in (folder / "model", folder):
            if (candidate / "config.json").is_file():
                return candidate
    except OSError as error:
        raise UserError(f"model={name} cannot be reached: {error}\nCheck the address.") from None
    raise UserError(
        f"model={name} holds no config.json. "
        "Give a Hugging Face model folder, a finished run's folder or a Hub id."
    )


def _copy_here(folder: RemotePath, patterns: list[str]) -> Path:
    """Once a node for each state of the folder, beside the Hub's own cache."""
    from huggingface_hub import cached_assets_path

    files = [info for info in with_retries(folder.listing, folder) if info.is_file]
    state = repr((str(folder), sorted((f.base_name, f.size, f.mtime_ns) for f in files)))
    copy = cached_assets_path("whisper-ray", "models", sha256(state.encode()).hexdigest()[:16])
    wanted = (f.base_name for f in files if any(fnmatch(f.base_name, p) for p in patterns))
    copy_missing(folder, wanted, copy)
    return copy


@cache
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise UserError(
            f"model={name} is not a folder here, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}).\n"
            "Check the name and the network. A private model needs `hf auth login`."
        ) from error
