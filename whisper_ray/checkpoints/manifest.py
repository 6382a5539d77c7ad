"""Checkpoints on disk: a shard from each rank, and a manifest that makes them count.

A shard holds one rank's equal slice of every flattened tensor, by name. Nothing in it depends on
the ZeRO stage, and slices are joined on loading, so any layout of workers can resume any other.
"""

import hashlib
import json
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from whisper_ray.errors import RunError, require_format
from whisper_ray.locations import CHUNK_BYTES, Location, size_of, with_retries
from whisper_ray.storage import json_document
from whisper_ray.storage.run_folder import (
    MANIFEST,
    checkpoint_folder,
    checkpoint_folders,
    owned,
    remove_checkpoint,
)

CHECKPOINT_FORMAT = 1
_COMMIT_WAIT_S = 150  # longer than the driver waits out an outage


class Damaged(RunError):
    """A shard is not what its manifest says. Every rank that reads it raises this together."""


@dataclass(frozen=True)
class Shard:
    file: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Location) -> "Shard":
        digest, size = hashlib.sha256(), 0
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
                size += len(chunk)
        return cls(path.name, size, digest.hexdigest())


@dataclass(frozen=True)
class Checkpoint:
    folder: Location
    step: int
    counters: dict[str, float]
    """The optimizer's own step count, and fp16's loss scale."""
    shards: Sequence[Shard]

    def commit(self, keep: int, best: int | None = None) -> None:
        """Writes the manifest. Only then are older checkpoints removed, but for the best."""
        manifest = {
            "format": CHECKPOINT_FORMAT,
            "step": self.step,
            "counters": self.counters,
            "shards": [asdict(shard) for shard in self.shards],
        }
        files, root = owned(self.folder), self.folder.parent
        files.write(MANIFEST, json_document(manifest))
        files.remove(*set(files.names()) - {MANIFEST, *(shard.file for shard in self.shards)})
        files.remove_leftovers()  # of a save that died here
        earlier = [folder for folder in checkpoint_folders(root) if folder.name <= self.folder.name]
        kept = [folder for folder in earlier if (folder / MANIFEST).exists()][:keep]
        for folder in set(earlier) - {*kept, checkpoint_folder(root, best or 0)}:
            remove_checkpoint(folder)


def shard_name(rank: int, ranks: int) -> str:
    return f"rank-{rank:05d}-of-{ranks:05d}.safetensors"


def claim_checkpoint(folder: Location, ranks: int) -> None:
    """One rank calls this, before any writes its shard."""
    owned(folder).open(MANIFEST, *(shard_name(rank, ranks) for rank in range(ranks)))


def committed_folders(root: Location) -> list[Location]:
    """Newest first. In any other, the run ended in mid-save."""
    return [folder for folder in checkpoint_folders(root) if (folder / MANIFEST).exists()]


def latest_checkpoint(
    root: Location,
    warn: Callable[[str], None],
    read_shards: bool = True,
    damaged: Container[Location] = (),
) -> Checkpoint | None:
    """The newest that is whole. Without `read_shards`, their reader must compare the checksums."""
    for folder in committed_folders(root):
        if folder not in damaged and (checkpoint := verified_checkpoint(folder, read_shards)):
            return checkpoint
        warn(f"{folder} is damaged, and is passed over.")
    return None


def checkpoint_to_resume(root: Location, warn: Callable[[str], None]) -> Checkpoint | None:
    """On a bucket only the workers read it, and they check it as they do."""
    return with_retries(lambda: latest_checkpoint(root, warn, isinstance(root, Path)), root)


def committed_checkpoint(folder: Location) -> Checkpoint | None:
    """For a worker, which may have written its shard a moment before the driver commits it."""
    deadline = time.monotonic() + _COMMIT_WAIT_S
    while folder.exists() and not (folder / MANIFEST).exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    return verified_checkpoint(folder, read_shards=False)


def verified_checkpoint(folder: Location, read_shards: bool = True) -> Checkpoint | None:
    """An outage raises: it must never pass for damage."""
    try:
        checkpoint = _read(folder)
        is_whole = all(
            Shard.of(folder / shard.file) == shard
            if read_shards
            else size_of(folder / shard.file) == shard.bytes
            for shard in checkpoint.shards
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        return None
    return checkpoint if is_whole and checkpoint.shards else None


def _read(folder: Location) -> Checkpoint:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    require_format(folder, manifest["format"], CHECKPOINT_FORMAT)
    shards = [Shard(s["file"], s["bytes"], s["sha256"]) for s in manifest["shards"]]
    return Checkpoint(folder, manifest["step"], manifest["counters"], shards)
