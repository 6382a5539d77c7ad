"""The driver's hold on a group of workers: their jobs, events, restarts, stalls and stops.

Starting workers takes most of a minute, so one group can do many jobs in turn.
"""

import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import ray

from whisper_ray.cluster.nodes import Cluster, kills, on_nodes
from whisper_ray.cluster.placement import Placement
from whisper_ray.errors import Diverged, Interrupted, RunError
from whisper_ray.job.jobs import CheckupJob, Job
from whisper_ray.launch.mailbox import (
    Controller,
    Done,
    Joined,
    Lost,
    Paused,
    Raised,
    open_mailbox,
    receive,
)
from whisper_ray.launch.ray_train import RayTrainRun
from whisper_ray.launch.recovery import Crash
from whisper_ray.planner import host_memory
from whisper_ray.runs.events import (
    Began,
    Entered,
    Event,
    Failed,
    FoundDamage,
    Phase,
    Request,
    Warned,
    begin,
)
from whisper_ray.streaming import shared_tables
from whisper_ray.streaming.block_cache import open_block_cache

_POLL_S, _SLOWEST_POLL_S = 0.2, 1.0
_PATIENCE_S = 60
_CONTROLLER_WAIT_S = 30


class Supervisor(Protocol):
    """The driver's side of a job."""

    @property
    def job(self) -> Job | CheckupJob: ...

    def next_job(self, crash: Crash | None) -> Job | CheckupJob:
        """For a new group of workers."""

    def __call__(self, event: Event) -> None: ...

    @property
    def has_unsaved_work(self) -> bool: ...

    @property
    def wants_to_finish(self) -> bool: ...


class WorkerGroup:
    def __init__(
        self,
        cluster: Cluster,
        placement: Placement,
        asked_to_stop: Callable[[], bool],
        on_reserved: Callable[[Any], None] = lambda placement_group: None,
    ) -> None:
        self.placement = placement
        self._cluster, self._asked_to_stop, self._on_reserved = cluster, asked_to_stop, on_reserved
        self._mailbox = open_mailbox()
        self._run = RayTrainRun(self._mailbox, cluster, placement)
        self._mail: deque[Any] = deque()
        self._group: str | None = None
        self._crash: Crash | None = None
        self._block_cache: Any = None
        self._tables = tempfile.TemporaryDirectory(prefix="whisper-ray-")
        self._paused_at: int | None = None
        self._kills: dict[str, int] = {}
        self._done, self._needs_another_job = 0, False
        self._phase, self._title = Phase.STARTING, Phase.STARTING.value

    @property
    def is_idle(self) -> bool:
        """Its last job ended in good order, so it can take another."""
        return self._done == self.placement.workers

    def begin(self, supervisor: Supervisor) -> None:
        self._supervisor, self._restarts, self._stopping = supervisor, 0, False
        self._paused_at = None
        self._diverged: Diverged | None = None
        self._heard = self._warned = time.monotonic()
        self._gaps: deque[float] = deque([0], maxlen=20)
        if self._group:
            self._assign()

    def advance(self) -> int | None:
        """Works on until the job's next pause, and gives its step; None at the job's end."""
        self._answer(goes_on=True)
        self._follow(until=lambda: self._paused_at is not None)
        if self._diverged:
            raise self._diverged
        return self._paused_at

    def abandon(self) -> None:
        """Ends a job that has paused."""
        if self._paused_at is not None:
            self._answer(goes_on=False)
            self._follow(until=lambda: self._crash is not None)

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            self._await_controller()
        self._run.close()
        for actor in filter(None, (self._mailbox, self._block_cache)):
            ray.kill(actor)
        self._tables.cleanup()

    def _await_controller(self) -> None:
        """Only it can end `fit`. Left running when Ray has gone, that would start another Ray."""
        deadline = time.monotonic() + _CONTROLLER_WAIT_S
        while time.monotonic() < deadline:
            for item in (*self._mail, *receive(self._mailbox, Request.STOP)):
                if isinstance(item, Controller):
                    self._run.controller = item.actor
            if self._run.controller or self._run.ends_within(_POLL_S):
                return

    def _answer(self, goes_on: bool) -> None:
        if self._paused_at is not None:
            self._mailbox.answer.remote(self._paused_at, goes_on)
        self._paused_at = None

    def _follow(self, until: Callable[[], bool]) -> None:
        try:
            while not (self.is_idle or until()):
                if self._mail:
                    self._receive(self._mail.popleft())
                    continue
                self._stop_if_asked()
                self._warn_if_stalled()
                if self._run.ends_within(self._rest()):
                    raise RunError(
                        "The workers failed for good. Run the same command to go on.\n"
                        f"{self._run.failure}"
                    )
                self._mail += receive(self._mailbox, self._request())
        except ray.exceptions.RayError as error:
            raise RunError(
                f"Ray stopped under the run. Run the same command to go on.\n{error}"
            ) from None
        if self._stopping:
            raise Interrupted

    def _request(self) -> Request:
        if self._stopping:
            return Request.STOP
        return Request.FINISH if self._supervisor.wants_to_finish else Request.NONE

    def _rest(self) -> float:
        """Longer while updates are long, because each look at the mail stalls a CPU's trainer."""
        silence = time.monotonic() - self._heard if self._group else 0
        return min(max(_POLL_S, max(self._gaps) / 3, silence / 20), _SLOWEST_POLL_S)

    def _receive(self, item: Any) -> None:
        self._gaps.append(time.monotonic() - self._heard)
        match item:
            case Controller(actor):
                self._run.controller = actor
            case Joined(group, reserved):
                if self._group and not self._crash:  # preempted
                    self._crash = Crash(self._phase, "", False)
                self._group = group
                self._on_reserved(reserved)
                self._assign()
            case Paused(step) if not self._stopping:
                self._paused_at = step
            case Paused():
                raise Interrupted
            case Done():
                self._done += 1
                if self.is_idle and self._needs_another_job:
                    self._assign()
            case FoundDamage():
                self._needs_another_job = True
                self._supervisor(item)
            case Entered(phase):
                self._phase = phase
            case Raised(error):
                self._note_crash(error)
            case Lost(error):
                self._note_crash(error)
                self._count_restart()
            case Failed(Diverged() as error):
                self._diverged = error
            case Failed(error):
                raise error  # another try would end the same way
            case _:
                if isinstance(item, Began):
                    self._title, self._gaps = item.title, deque([0], maxlen=20)
                self._supervisor(item)
        self._heard = self._warned = time.monotonic()

    def _assign(self) -> None:
        job, self._crash, self._done = self._supervisor.next_job(self._crash), None, 0
        self._needs_another_job = False
        self._count_new_kills()
        if not self._block_cache and any(index.has("block") for index in job.corpora):
            self._block_cache = open_block_cache()
        self._tables.cleanup()
        self._tables = tempfile.TemporaryDirectory(prefix="whisper-ray-")
        # Only a Ray of our own is sure never to gain another machine.
        folder = Path(self._tables.name) if self._cluster.is_private else None
        self._mailbox.assign.remote(
            self._group, (shared_tables.put(job, folder), self._block_cache)
        )

    def _note_crash(self, error: str) -> None:
        self._crash = self._crash or Crash(self._phase, error, self._count_new_kills() > 0)

    def _count_restart(self) -> None:
        self._restarts += 1
        if self._crash and self._restarts > self._supervisor.job.max_restarts:
            raise RunError(
                "The workers were lost more often than train.max_restarts allows. "
                f"Run the same command to go on.\n{self._crash.error}"
            )
        begin(self._receive, Phase.STARTING)

    def _count_new_kills(self) -> int:
        """A process that the kernel kills leaves no other trace."""
        if self._cluster.is_local:
            now = {"": host_memory.kills()}
        else:
            now = {node.id: count for node, count in on_nodes(kills, Cluster.now().nodes).items()}
        before, self._kills = self._kills, now
        return sum(count - before.get(node, count) for node, count in now.items())

    def _stop_if_asked(self) -> None:
        if not self._asked_to_stop():
            return
        if self._crash or not self._supervisor.has_unsaved_work:
            raise Interrupted
        if not self._stopping:
            self._stopping = True
            self._supervisor(
                Warned("Stopping once a checkpoint is saved. Ask again to stop at once.")
            )

    def _warn_if_stalled(self) -> None:
        now = time.monotonic()
        if now - self._warned < max(_PATIENCE_S, 3 * max(self._gaps)):
            return
        self._warned = now
        if self._phase == Phase.STARTING:
            self._supervisor(Warned(self._explain_wait()))
            return
        activities = sorted(ray.get(self._mailbox.activities.remote()).items())
        each = "".join(
            f"\n  worker {rank}: {activity or 'busy'}"
            + (f", and silent for {ago:.0f} s" if ago > _PATIENCE_S / 2 else "")
            for rank, (activity, ago) in activities
        )
        self._supervisor(
            Warned(f'No progress for {now - self._heard:.0f} s in "{self._title}".{each}')
        )

    def _explain_wait(self) -> str:
        free = ray.available_resources()
        amounts = ", ".join(
            f"{amount * self.placement.workers:g} {name} ({free.get(name, 0):g} free)"
            for name, amount in self.placement.resources.items()
        )
        return f"The workers have not started. They need {amounts}; `ray status` shows the rest."
