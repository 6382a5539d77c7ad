"""Checkpoints on disk: a shard from each rank, and a manifest that makes them count.

A shard holds one rank's equal slice of every flattened tensor, by name. Nothing in it depends on
the ZeRO stage, and slices are joined on loading, so any layout of workers can resume any other.
"""

import hashlib
import json
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass

from whisper_ray.errors import require_format
from whisper_ray.locations import CHUNK_BYTES, Location, remove_folder, size_of
from whisper_ray.storage import write_json

CHECKPOINT_FORMAT = 1
_MANIFEST = "manifest.json"
_COMMIT_WAIT_S = 150  # longer than the driver waits out an outage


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
        write_json(self.folder / _MANIFEST, manifest)
        ours = {_MANIFEST, *(shard.file for shard in self.shards)}
        for stray in [file for file in self.folder.iterdir() if file.name not in ours]:
            stray.unlink()  # of a save that died here
        earlier = [f for f in _newest_first(self.folder.parent) if f.name <= self.folder.name]
        kept = [folder for folder in earlier if (folder / _MANIFEST).exists()][:keep]
        for folder in set(earlier) - {*kept, checkpoint_folder(self.folder.parent, best or 0)}:
            (folder / _MANIFEST).unlink(missing_ok=True)  # first, or a part could seem damaged
            remove_folder(folder)


def checkpoint_folder(root: Location, step: int) -> Location:
    return root / f"step-{step:09d}"


def latest_checkpoint(
    root: Location,
    warn: Callable[[str], None],
    read_shards: bool = True,
    damaged: Container[Location] = (),
) -> Checkpoint | None:
    """The newest that is whole. Without `read_shards`, their reader must compare the checksums."""
    for folder in _newest_first(root):
        if (folder / _MANIFEST).exists():  # or else the run ended in mid-save
            if folder not in damaged and (checkpoint := verified_checkpoint(folder, read_shards)):
                return checkpoint
            warn(f"{folder} is damaged, and is passed over.")
    return None


def committed_checkpoint(folder: Location) -> Checkpoint | None:
    """For a worker, which may have written its shard a moment before the driver commits it."""
    deadline = time.monotonic() + _COMMIT_WAIT_S
    while folder.exists() and not (folder / _MANIFEST).exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    return verified_checkpoint(folder)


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
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return checkpoint if is_whole and checkpoint.shards else None


def _read(folder: Location) -> Checkpoint:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    require_format(folder, manifest["format"], CHECKPOINT_FORMAT)
    shards = [Shard(**shard) for shard in manifest["shards"]]
    return Checkpoint(folder, manifest["step"], manifest["counters"], shards)


def _newest_first(root: Location) -> list[Location]:
    return sorted(root.glob("step-*"), key=lambda folder: folder.name, reverse=True)
