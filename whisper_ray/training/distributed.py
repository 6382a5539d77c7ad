"""This worker's place among the others, and its way to the device."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from whisper_ray.planner import host_memory
from whisper_ray.tasks.base import Batch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
LONGEST_WAIT = timedelta(hours=12)  # for another rank's evaluation, download or save

T = TypeVar("T")


class DistributedContext:
    """Needs torch's default process group, unless it is `alone`."""

    def __init__(self, device: torch.device, alone: bool = False) -> None:
        self.device = device
        # cuDNN's attention plans anew for each length: 0.3 s, and nearly every pass has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.rank, self.size = (0, 1) if alone else (dist.get_rank(), dist.get_world_size())
        if not alone:  # DeepSpeed reads these, and the first only once, whoever imports it
            os.environ["DS_ACCELERATOR"] = device.type
            place = {"RANK": self.rank, "LOCAL_RANK": device.index or 0, "WORLD_SIZE": self.size}
            os.environ.update({k: str(v) for k, v in place.items() if k not in os.environ})
        # Counts and strings go between hosts, so that sharing them never waits for the GPU.
        self._hosts = None if alone else dist.new_group(backend="gloo", timeout=LONGEST_WAIT)
        self.activity = ""  # which the driver shows if the run stalls
        self.request = 0  # the driver's latest `Request`
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def from_leader(self, report: Callable[[T], None]) -> Callable[[T], None]:
        """For what every rank knows, and one should say."""
        return report if self.is_leader else lambda _: None

    def sum(self, *values: float) -> list[float]:
        return self._reduce(values, dist.ReduceOp.SUM)

    def most(self, *values: float) -> list[float]:
        return self._reduce(values, dist.ReduceOp.MAX)

    def _reduce(self, values: Sequence[float], operation: Any) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals, operation, self._hosts)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def of_leader(self, value: T) -> T:
        """The leader's value, on every rank."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0, group=self._hosts)
        return values[0]

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier(group=self._hosts)

    def agreed_request(self) -> int:
        """Ranks hear of a stop at different moments, and must act on it at the same step."""
        return int(self.most(self.request)[0])

    @contextmanager
    def busy_with(self, activity: str) -> Iterator[None]:
        before, self.activity = self.activity, activity
        try:
            yield
        finally:
            self.activity = before

    def gib_held(self) -> tuple[float, float | None]:
        """By this worker: of the host's memory now, and of its card's at most."""
        on_gpu = self.device.type == "cuda"
        on_card = round(torch.cuda.max_memory_reserved(self.device) / 2**30, 3) if on_gpu else None
        return round(host_memory.own_bytes() / 2**30, 3), on_card

    def copy_in(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """A .bin file may hold transposed views, so the copy is made contiguous."""
        return tensor.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)

    def on_device(self, batches: Sequence[Batch]) -> Iterator[Batch]:
        """On CUDA, each batch is copied from pinned memory while the one before it computes."""
        arriving = map(self._send, batches)
        current = next(arriving, None)
        while current is not None:
            self._wait_for(current.inputs.values())
            following = next(arriving, None)
            yield current
            current = following

    def _send(self, batch: Batch) -> Batch:
        batch = on_host(batch)
        if self._copies is None:
            return batch
        with torch.cuda.stream(self._copies):
            tensors = {
                name: tensor.pin_memory().to(self.device, non_blocking=True)
                for name, tensor in batch.inputs.items()
            }
        return replace(batch, inputs=tensors)

    def _wait_for(self, tensors: Iterable[torch.Tensor]) -> None:
        if self._copies is not None:
            computing = torch.cuda.current_stream(self.device)
            computing.wait_stream(self._copies)
            for tensor in tensors:
                tensor.record_stream(computing)  # or its memory could be reused while it is read


def on_host(batch: Batch) -> Batch:
    return replace(batch, inputs={name: torch.from_numpy(a) for name, a in batch.inputs.items()})
