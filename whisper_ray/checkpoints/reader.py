"""Reads a checkpoint back. One rank reads each shard, once, and shares it with the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from whisper_ray.checkpoints.manifest import Checkpoint, Damaged, Shard
from whisper_ray.checkpoints.tensor_file import Read, TensorFile
from whisper_ray.errors import RunError
from whisper_ray.locations import CHUNK_BYTES, RemotePath
from whisper_ray.planner.memory import RESTORE_BYTES

T = TypeVar("T")


class Ranks(Protocol):
    """The workers that read together."""

    rank: int
    size: int
    device: torch.device

    def gather(self, value: T) -> list[T]: ...


class CheckpointReader:
    """Every rank of `context` makes the same calls. What it gives counts only after `verify`."""

    def __init__(self, checkpoint: Checkpoint, context: Ranks | None = None) -> None:
        self._folder, self._context = checkpoint.folder, context
        rank, ranks = (context.rank, context.size) if context else (0, 1)
        count = len(checkpoint.shards)
        mine = [shard for at, shard in enumerate(checkpoint.shards) if at * ranks // count == rank]
        self._files = {shard: self._open(shard, len(mine)) for shard in mine}
        self._sizes = self._gather([file.sizes for file in self._files.values()])
        first, *others = (sizes for of_a_rank in self._sizes for sizes in of_a_rank)
        self.names = {name for name in first if all(name in sizes for sizes in others)}

    def _open(self, shard: Shard, count: int) -> TensorFile:
        block = RESTORE_BYTES if isinstance(self._folder, RemotePath) else CHUNK_BYTES
        return TensorFile(self._folder / shard.file, min(block // count, shard.bytes + 1))

    def _gather(self, value: T) -> list[T]:
        return self._context.gather(value) if self._context else [value]

    def read(self, name: str) -> Tensor:
        """Whole and flat. Each is given once, and best in the order in which they were written."""
        if name not in self.names:
            self.verify()
            raise RunError(f"{self._folder} has no {name}, so it is of another model.")
        mine = torch.cat([torch.zeros(0), *(file.read(name) for file in self._files.values())])
        if not self._context or self._context.size == 1:
            return mine
        counts = [sum(sizes[name] for sizes in of_a_rank) for of_a_rank in self._sizes]
        whole = torch.empty(sum(counts), device=self._context.device)
        parts = whole.split(counts)
        parts[self._context.rank].copy_(mine)
        for rank, part in enumerate(parts):
            if len(part):
                dist.broadcast(part, rank)
        return whole

    def verify(self) -> None:
        """Reads what is left, because a checksum is of a whole shard."""
        wrong = [shard.file for shard, file in self._files.items() if file.sha256() != shard.sha256]
        if files := [file for of_a_rank in self._gather(wrong) for file in of_a_rank]:
            raise Damaged(
                f"{self._folder} is damaged: {files[0]} is not as it was written. "
                "Restore it, or use another checkpoint."
            )


@contextmanager
def weights_in(checkpoint: Checkpoint) -> Iterator[Read]:
    """For one process. The last weight is given only if the whole checkpoint proves sound."""
    reader = CheckpointReader(checkpoint)
    unread = {name for name in reader.names if name.startswith("weight/")}

    def read(name: str) -> Tensor:
        weight = reader.read(f"weight/{name}")
        unread.remove(f"weight/{name}")
        if not unread:
            reader.verify()
        return weight

    try:
        yield read
    except RunError:
        reader.verify()  # a weight that is not finite may be damage
        raise
    reader.verify()
