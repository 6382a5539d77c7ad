"""Finds a model, by folder or Hub id, and reads its small files without importing torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import xxhash

from whisper_ray.errors import UserError
from whisper_ray.hub.downloads import commit_of, copy_here, download
from whisper_ray.hub.layouts import has_tokenizer, model_folder, origin_of, trainer_output
from whisper_ray.hub.limits import read_object, require_weights
from whisper_ray.hub.names import SETTINGS, SMALL_FILES, TOKENIZER, WEIGHTS, files_in
from whisper_ray.hub.stock_folder import whole_folder
from whisper_ray.locations import CHUNK_BYTES, RemotePath, locate, stamp_of


@dataclass(frozen=True)
class ModelFiles:
    """`name` is an absolute folder, a URI or a Hub id, so that it means the same on every node."""

    name: str
    commit: str | None = None
    """Of a Hub model. Every download, on any node, is from it."""
    base: "ModelFiles | None" = None
    """It has the small files that this one lacks: a tokenizer, or for an adapter, all."""

    @classmethod
    def find(cls, name: str) -> "ModelFiles":
        """A Hub id may end in @ and a branch, a tag or a commit."""
        if isinstance(remote := locate(name), RemotePath):
            return cls(str(model_folder(name, remote)))
        folder = Path(name).expanduser()
        if folder.exists():
            return cls(str(model_folder(name, folder.resolve())))
        repository, _, revision = name.partition("@")
        if folder.is_absolute() or name.startswith(".") or repository.count("/") > 1:
            raise UserError(f"model={name}: there is no such folder.")
        return cls(repository, commit_of(repository, revision or None))

    @property
    def pinned(self) -> str:
        """What `find` takes to give this very model again."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def with_base(self) -> "ModelFiles":
        """Settles once where missing files come from, so that every node takes the same."""
        own = self._own_files()
        if "config.json" in own:
            return replace(self, base=self._tokenizer_source(own))
        origin = origin_of(self.name, self.fetch(SMALL_FILES))
        return replace(self, base=ModelFiles.find(origin)) if origin else self

    def folder(self) -> Path:
        """Holds at least the configs and the tokenizer, as transformers expects them today."""
        return whole_folder(self.fetch(SMALL_FILES), self._small_files())

    def require_whole(self) -> None:
        """An adapter or an unfinished run describes a model, but does not hold its weights."""
        if self.base and "config.json" not in self._own_files():
            raise UserError(
                f"model={self.name} must be made a whole model first. Run "
                f"`whisper-ray export model={self.name} export.to=FOLDER`, and set model=FOLDER."
            )

    def folder_with_weights(self) -> Path:
        self._weights()  # on this node
        return self.folder()

    def _weights(self) -> list[Path]:
        self.require_whole()
        for patterns in WEIGHTS:
            if files := files_in(self.fetch(SMALL_FILES + patterns), patterns):
                require_weights(files)
                return files
        raise UserError(
            f"model={self.name} has no model.safetensors or pytorch_model.bin. "
            "If it is on the Hub, run once with the network on."
        )

    def _own_files(self) -> dict[str, Path]:
        folder = self.fetch(SMALL_FILES)
        return {name: folder / name for name in SETTINGS + TOKENIZER if (folder / name).is_file()}

    def _small_files(self) -> dict[str, Path]:
        own = self._own_files()
        if "config.json" not in own:
            lent = self.base._small_files() if self.base else {}
        elif has_tokenizer(own):
            return own
        elif source := self.base or self._tokenizer_source(own):
            lent = {name: file for name, file in source._own_files().items() if name in TOKENIZER}
        elif "vocab.json" in own:  # transformers would spell every word letter by letter
            raise UserError(f"model={self.name} has no merges.txt. Copy it beside vocab.json.")
        else:
            return own
        tokenizer = own if has_tokenizer(own) else lent  # all of one, and none of the other
        return {n: file for n, file in (lent | own).items() if n in SETTINGS} | {
            n: file for n, file in tokenizer.items() if n in TOKENIZER
        }

    def _tokenizer_source(self, own: dict[str, Path]) -> "ModelFiles | None":
        """The Trainer's output folder, or else the model that config.json says this began from."""
        if has_tokenizer(own):
            return None
        shape = read_object(own["config.json"])
        with suppress(OSError):
            if (above := trainer_output(self.name)) and ModelFiles(above)._suits(shape):
                return ModelFiles(above)
        if isinstance(origin := shape.get("_name_or_path"), str) and origin and "://" not in origin:
            with suppress(UserError, OSError):  # it is often a folder on another machine
                if (source := ModelFiles.find(origin))._suits(shape):
                    return source
        return None

    def _suits(self, shape: dict[str, Any]) -> bool:
        """Whether this has a tokenizer that a model of that shape can use."""
        own = self._own_files()
        other = read_object(own["config.json"]) if "config.json" in own else shape
        keys = ("model_type", "vocab_size")
        return has_tokenizer(own) and all(other.get(key) == shape.get(key) for key in keys)

    def fingerprint(self) -> str:
        """Of the weights alone, so that a new model card changes nothing."""
        digest = sha256()
        for path in self._weights():
            with path.open("rb") as file:
                digest.update(file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    def digest(self) -> str:
        """Of all that affects a result: the weights, the settings and the tokenizer."""
        if self.commit:
            return self.commit[:16]
        large = [_remembered_hash(f.resolve(), stamp_of(f.stat())) for f in self._weights()]
        small = [(name, _hash(file)) for name, file in sorted(self._small_files().items())]
        return xxhash.xxh3_64_hexdigest(repr((small, large)).encode())

    def read_json(self, file: str) -> dict[str, Any]:
        if not (path := self.folder() / file).is_file():
            raise UserError(
                f"model={self.name} has no {file}. Copy it from the model that it was tuned from."
            )
        return read_object(path)

    def fetch(self, patterns: Sequence[str]) -> Path:
        if Path(self.name).is_absolute():
            return Path(self.name)
        if isinstance(remote := locate(self.name), RemotePath):
            return copy_here(remote, patterns)
        return download(self.name, self.commit or commit_of(self.name, None), tuple(patterns))


def forget_commits() -> None:
    """Between two commands of one program, a branch may move."""
    commit_of.cache_clear()


def _hash(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


@cache
def _remembered_hash(path: Path, stamp: tuple[int, ...]) -> str:
    return _hash(path)
