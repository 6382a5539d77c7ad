"""What runs in each of Ray Train's workers: it joins the others, and hands over to the loop."""

from __future__ import annotations

import gc
import os
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import psutil
import ray
import ray.train
import ray.train.collective

from whisper_ray.checkpoints.manifest import Damaged
from whisper_ray.cluster.nodes import Cluster
from whisper_ray.cluster.placement import Placement
from whisper_ray.cluster.scheduling import leave_batch_policy
from whisper_ray.errors import Diverged, WhisperRayError
from whisper_ray.launch.mailbox import Done, Joined, Paused, Raised, send
from whisper_ray.private import ray_internals
from whisper_ray.runs.events import Failed, FoundDamage, Phase, Warned, begin
from whisper_ray.streaming import shared_tables
from whisper_ray.streaming.stream import RayStreams, warm_up
from whisper_ray.training.allocator import reuse_freed_memory

if TYPE_CHECKING:
    import torch

    from whisper_ray.training.distributed import DistributedContext

_POLL_S = 0.1
_CHECK_IN_S = 0.5


@dataclass(frozen=True)
class Worker:
    placement: Placement
    mailbox: Any
    rendezvous: str | None
    """On one machine, a folder in which the ranks can meet."""
    on_private_ray: bool

    def run(self) -> None:
        """Ray Train calls this again, in new processes, after it has lost any worker."""
        rank, group = ray.train.get_context().get_world_rank(), uuid.uuid4().hex
        if rank == 0:
            ray.get(send(self.mailbox, Joined(group, ray.util.get_current_placement_group())))
        if self.placement.workers > 1:  # a lone worker may have nowhere to meet others
            group = ray.train.collective.broadcast_from_rank_zero(group)
        sent: list[ray.ObjectRef] = []
        one_at_a_time = threading.Lock()  # checkpoints report from their own thread

        def report(item: Any) -> None:
            # Waiting for the one before costs nothing, and fails if the driver has gone.
            with one_at_a_time:
                ray.get(sent)
                sent[:] = [send(self.mailbox, item, group)]

        try:
            if rank == 0:
                begin(report, Phase.LOADING)
            if self.rendezvous:  # elsewhere, data tasks may run on any node
                warm_up("whisper_ray.job.jobs", **self.placement.data_environment)
            loop = _import_loop()
            self._work(loop, self._take_place(rank, group), report)
        except WhisperRayError as error:
            node = "" if self.rendezvous else f"On the node {socket.gethostname()}: "
            report(Failed(type(error)(f"{node}{error}", error.report)))
            raise
        except Exception:
            report(Raised(traceback.format_exc()))
            raise
        finally:
            ray.get(sent)

    def _take_place(self, rank: int, group: str) -> DistributedContext:
        import ray.train.torch
        import torch

        from whisper_ray.training.distributed import DistributedContext

        if self.on_private_ray:
            leave_batch_policy()
        torch.set_num_threads(self.placement.threads)
        device = ray.train.torch.get_device()
        self._join(rank, group, device)
        if device.type == "cuda":
            os.environ["LOCAL_RANK"] = str(device.index)  # DeepSpeed picks its GPU by this
            torch.cuda.set_device(device)
        else:
            reuse_freed_memory()
        context = DistributedContext(device)
        threading.Thread(target=self._keep_in_touch, args=(context,), daemon=True).start()
        return context

    def _work(self, loop: Any, context: DistributedContext, report: Callable[[Any], None]) -> None:
        """One job after another, until the driver ends this process."""
        if self.on_private_ray:
            ray_internals.never_scale_ray_data()

        def goes_on(step: int) -> bool:
            if context.is_leader:
                report(Paused(step))
            return bool(_answer_to(self.mailbox.goes_on, step))

        for number in count(1):
            job, block_cache = _answer_to(self.mailbox.job, number)
            streams = RayStreams(
                lambda: self.placement.data_task(Cluster.now()),
                lambda message: report(Warned(message)),
                block_cache,
            )
            try:
                loop.run(shared_tables.get(job), context, streams, report, goes_on)
            except Diverged as error:
                report(Failed(error))
            except Damaged:
                context.from_leader(report)(FoundDamage())
            report(Done())

    def _keep_in_touch(self, context: DistributedContext) -> None:
        with suppress(ray.exceptions.RayError):  # the job is over
            while True:
                context.request = ray.get(
                    self.mailbox.check_in.remote(context.rank, context.activity)
                )
                time.sleep(_CHECK_IN_S)

    def _join(self, rank: int, group: str, device: torch.device) -> None:
        import torch

        from whisper_ray.training.distributed import LONGEST_WAIT

        ranks, address = self.placement.workers, ray.util.get_node_ip_address()
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        # Gloo would go by the host's name, which on many machines means loopback, and NCCL may
        # pick Docker's interface, or another on which the ranks cannot meet.
        if interface := _interface_of(address):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        store: torch.distributed.Store
        if self.rendezvous:  # a TCP store would listen on every address
            os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = interface or "lo"
            store = torch.distributed.FileStore(f"{self.rendezvous}/{group}", ranks)
        elif rank == 0:
            store = torch.distributed.TCPStore(address, 0, ranks, True, wait_for_workers=False)
            ray.train.collective.broadcast_from_rank_zero((address, store.port))
        else:
            host, port = ray.train.collective.broadcast_from_rank_zero(None)
            store = torch.distributed.TCPStore(host, port, ranks)
        backend = "nccl" if device.type == "cuda" else "gloo"
        store.set_timeout(LONGEST_WAIT)
        torch.distributed.init_process_group(
            backend, store=store, rank=rank, world_size=ranks, timeout=LONGEST_WAIT
        )


def _import_loop() -> Any:
    """Slow, and the driver has no need of it. It is done while the driver plans the first job."""
    gc.disable()  # what imports make is no garbage, and looking through it takes seconds
    from whisper_ray.training import loop

    gc.freeze()
    gc.enable()
    return loop


def _interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in (a.address for a in own)), None)


def _answer_to(question: Any, *arguments: Any) -> Any:
    while (answer := ray.get(question.remote(*arguments))) is None:
        time.sleep(_POLL_S)
    return answer
