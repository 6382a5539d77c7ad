"""What runs in each of Ray Train's workers: it joins the others, and hands over to the loop."""

import os
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import ray
import ray.train
import ray.train.collective
import ray.train.torch
import torch
from ray.train.backend import Backend

from whisper_ray.data.stream import RayStreams
from whisper_ray.errors import Diverged, WhisperRayError
from whisper_ray.training.allocator import reuse_freed_memory
from whisper_ray.training.cluster import Placement
from whisper_ray.training.events import Began, Failed, Warned
from whisper_ray.training.mailbox import Done, Joined, Paused, Raised
from whisper_ray.training.world import World

_POLL_S = 0.1
_CHECK_IN_S = 0.5


class _SelfJoiningBackend(Backend):
    share_cuda_visible_devices = True


class LoopbackConfig(ray.train.torch.TorchConfig):
    """On one machine ranks meet through a file. Torch's TCP store would listen on every address."""

    @property
    def backend_cls(self) -> type:
        return _SelfJoiningBackend


@dataclass(frozen=True)
class Worker:
    placement: Placement
    mailbox: Any
    rendezvous: str | None
    """A folder for that file."""

    def run(self) -> None:
        """Ray Train calls this again, in new processes, after it has lost any worker."""
        rank, group = ray.train.get_context().get_world_rank(), uuid.uuid4().hex
        if rank == 0:
            ray.get(self.mailbox.put.remote(Joined(group, ray.util.get_current_placement_group())))
        group = ray.train.collective.broadcast_from_rank_zero(group)
        sent: list[ray.ObjectRef] = []
        one_at_a_time = threading.Lock()  # checkpoints report from their own thread

        def report(item: Any) -> None:
            # Waiting for the one before costs nothing, and fails if the driver has gone.
            with one_at_a_time:
                ray.get(sent)
                sent[:] = [self.mailbox.put.remote(item, group)]

        try:
            if rank == 0:
                report(Began("Loading the model"))
            self._work(self._take_place(rank, group), report)
        except WhisperRayError as error:
            report(Failed(error))
            raise
        except Exception:
            report(Raised(traceback.format_exc()))
            raise
        finally:
            ray.get(sent)

    def _take_place(self, rank: int, group: str) -> World:
        torch.set_num_threads(self.placement.threads)
        device = ray.train.torch.get_device()
        if self.rendezvous:
            self._join(rank, f"{self.rendezvous}/{group}", device)
        if device.type == "cuda":
            os.environ["LOCAL_RANK"] = str(device.index)  # DeepSpeed picks its GPU by this
            torch.cuda.set_device(device)
        else:
            reuse_freed_memory()
        world = World(device)
        threading.Thread(target=self._keep_in_touch, args=(world,), daemon=True).start()
        return world

    def _work(self, world: World, report: Callable[[Any], None]) -> None:
        """One job after another, until the driver ends this process."""
        from whisper_ray.training import loop  # slow to import, and the driver has no need of it

        def goes_on(step: int) -> bool:
            if world.leads:
                report(Paused(step))
            return bool(_answer_to(self.mailbox.goes_on, step))

        streams = RayStreams(
            self.placement.data_task_cpus,
            self.placement.data_tasks,
            warn=lambda message: report(Warned(message)),
        )
        for number in count(1):
            (job,) = _answer_to(self.mailbox.job, number)
            try:
                loop.run(ray.get(job), world, streams, report, goes_on)
            except Diverged as error:
                report(Failed(error))
            report(Done())

    def _keep_in_touch(self, world: World) -> None:
        with suppress(ray.exceptions.RayError):  # the job is over
            while True:
                world.asked_to_stop = ray.get(
                    self.mailbox.check_in.remote(world.rank, world.activity)
                )
                time.sleep(_CHECK_IN_S)

    def _join(self, rank: int, file: str, device: torch.device) -> None:
        ranks = self.placement.workers
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        for library in ("GLOO", "NCCL"):
            os.environ[f"{library}_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, f"file://{file}", rank=rank, world_size=ranks)


def _answer_to(question: Any, *arguments: Any) -> Any:
    while (answer := ray.get(question.remote(*arguments))) is None:
        time.sleep(_POLL_S)
    return answer
