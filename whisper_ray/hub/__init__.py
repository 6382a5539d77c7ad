"""Finds a model, by folder or Hub id, and reads its small files without importing torch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import xxhash

from whisper_ray.errors import UserError
from whisper_ray.hub.downloads import commit_of, copy_here, download
from whisper_ray.hub.names import SETTINGS, SMALL_FILES, TOKENIZER, WEIGHTS, files_in, weights_in
from whisper_ray.locations import CHUNK_BYTES, Location, RemotePath, locate, stamp_of
from whisper_ray.redaction import redact


@dataclass(frozen=True)
class ModelFiles:
    """`name` is an absolute folder, a URI or a Hub id, so that it means the same on every node."""

    name: str
    commit: str | None = None
    """Of a Hub model. Every download, on any node, is from it."""

    @classmethod
    def find(cls, name: str) -> "ModelFiles":
        """A Hub id may end in @ and a branch, a tag or a commit."""
        if isinstance(remote := locate(name), RemotePath):
            return cls(str(_model_folder(name, remote)))
        folder = Path(name).expanduser()
        if folder.exists():
            return cls(str(_model_folder(name, folder.resolve())))
        repository, _, revision = name.partition("@")
        if folder.is_absolute() or name.startswith(".") or repository.count("/") > 1:
            raise UserError(f"model={name}: there is no such folder.")
        return cls(repository, commit_of(repository, revision or None))

    @property
    def pinned(self) -> str:
        """What `find` takes to give this very model again."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def folder(self) -> Path:
        """Holds at least the configs and the tokenizer."""
        return self.fetch(SMALL_FILES)

    def folder_with_weights(self) -> Path:
        for patterns in WEIGHTS:
            folder = self.fetch(SMALL_FILES + patterns)
            if files_in(folder, patterns):
                return folder
        raise UserError(
            f"model={self.name} has no model.safetensors or pytorch_model.bin. "
            "If it is on the Hub, run once with the network on."
        )

    def fingerprint(self) -> str:
        """Of the weights alone, so that a new model card changes nothing."""
        digest = sha256()
        for path in weights_in(self.folder_with_weights()):
            with path.open("rb") as file:
                digest.update(file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    def digest(self) -> str:
        """Of all that affects a result: the weights, the settings and the tokenizer."""
        if self.commit:
            return self.commit[:16]
        folder = self.folder_with_weights()
        small = [(f.name, _hash(f)) for f in files_in(folder, SETTINGS + TOKENIZER)]
        large = [_remembered_hash(f.resolve(), stamp_of(f.stat())) for f in weights_in(folder)]
        return xxhash.xxh3_64_hexdigest(repr((small, large)).encode())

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

    def fetch(self, patterns: Sequence[str]) -> Path:
        if Path(self.name).is_absolute():
            return Path(self.name)
        if isinstance(remote := locate(self.name), RemotePath):
            return copy_here(remote, patterns)
        return download(self.name, self.commit or commit_of(self.name, None), tuple(patterns))


def forget_commits() -> None:
    """Between two commands of one program, a branch may move."""
    commit_of.cache_clear()


def _model_folder(name: str, folder: Location) -> Location:
    try:
        for candidate in (folder / "model", folder):
            if (candidate / "config.json").is_file():
                return candidate
    except (OSError, ValueError) as error:
        message = f"model={name} cannot be reached: {error}\nCheck the address."
        raise UserError(redact(message)) from None
    raise UserError(
        f"model={redact(name)} holds no config.json. "
        "Give a Hugging Face model folder, a finished run's folder or a Hub id."
    )


def _hash(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


@cache
def _remembered_hash(path: Path, stamp: tuple[int, ...]) -> str:
    return _hash(path)
