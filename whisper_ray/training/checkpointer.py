"""A rank's side of a checkpoint: it writes its shard behind the loop."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from torch import Tensor

from whisper_ray.checkpoints.manifest import Shard, claim_checkpoint, shard_name
from whisper_ray.checkpoints.tensor_file import write_tensors
from whisper_ray.errors import RunError
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import Location, with_retries, write_whole
from whisper_ray.runs.events import Report, ShardWritten, Spent
from whisper_ray.storage.run_folder import checkpoint_folder
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine


class ShardWriter:
    """Every rank makes the same calls. The driver commits a checkpoint once all have reported."""

    def __init__(self, job: TrainingJob, context: DistributedContext, report: Report) -> None:
        self._job, self._context, self._report = job, context, report
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._last_saved = time.monotonic()

    def due(self, step: int) -> bool:
        settings = self._job.checkpoint
        if self._writing and self._writing.done():
            self.wait()  # a write that failed stops the run now, and not at the next save
        if step == self._job.steps or self._job.evaluates_after(step):
            return True
        if settings.every and step % settings.every == 0:
            return True
        # Clocks differ, and all ranks must save at one step. By the clock, none waits for a write.
        is_late = time.monotonic() - self._last_saved > 60 * settings.minutes
        late, busy = self._context.sum(is_late, self._writing is not None)
        return bool(late and not busy)

    def save(self, engine: Engine, step: int) -> None:
        """Training waits only for the copy to the host, and for the write before this one."""
        settings, rank, ranks = self._job.checkpoint, self._context.rank, self._context.size
        if not settings.keep:
            return
        started = time.monotonic()
        self.wait()
        folder = checkpoint_folder(self._job.folder.checkpoints, step)
        if self._context.is_leader:
            claim_checkpoint(folder, ranks)
        self._context.barrier()
        path = folder / shard_name(rank, ranks)
        shapes = {
            name: [size // ranks + (rank < size % ranks)]
            for name, size in engine.state_sizes().items()
        }
        slices = (whole.flatten().tensor_split(ranks)[rank] for whole in engine.state())
        write = partial(self._write, path, shapes, step, engine.counters())
        with self._context.busy_with(f"saving the checkpoint of update {step}"):
            if self._job.layout.background:
                copies = [part.to("cpu", copy=True) for part in slices]
                self._writing = self._thread.submit(_write_patiently, write, copies, path)
            else:  # the ranks gather each tensor together, so one alone cannot try again
                try:
                    write(slices)
                except OSError as error:
                    raise RunError(
                        f"{path} could not be written: {error}.\n"
                        "Mend that, then run the same command to go on."
                    ) from error
        self._last_saved = time.monotonic()
        if self._context.is_leader:
            self._report(Spent("checkpoint", self._last_saved - started))

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            with self._context.busy_with("waiting for a checkpoint to reach the storage"):
                writing.result()

    def _write(
        self,
        path: Location,
        shapes: dict[str, list[int]],
        step: int,
        counters: dict[str, float],
        tensors: Iterable[Tensor],
    ) -> None:
        finite: list[bool] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        checked = _noting_finite(tensors, finite)
        size, digest = write_whole(path, lambda stream: write_tensors(stream, shapes, checked))
        shard = Shard(path.name, size, digest)
        self._report(ShardWritten(step, shard, self._context.size, counters, all(finite)))


def _write_patiently(write: partial[None], copies: list[Tensor], path: Location) -> None:
    try:
        with_retries(lambda: write(copies), path, "written")
    finally:
        copies.clear()


def _noting_finite(tensors: Iterable[Tensor], notes: list[bool]) -> Iterator[Tensor]:
    for tensor in tensors:
        on_host = tensor.detach().cpu()
        # NumPy's sum, because torch's would take the cores that training is using.
        notes.append(bool(abs(on_host.numpy().sum(dtype="f8")) < float("inf")))
        yield on_host
