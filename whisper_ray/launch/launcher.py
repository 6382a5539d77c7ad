"""Starts Ray and a worker group for one job, perhaps while that is still being planned."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib import import_module
from typing import TYPE_CHECKING

from whisper_ray.cluster.logs import logged_to
from whisper_ray.cluster.nodes import Cluster, connected, running_ray
from whisper_ray.cluster.placement import Placement, place
from whisper_ray.cluster.reachability import require_reach
from whisper_ray.config.fields import Auto
from whisper_ray.job.jobs import Job, TrainingJob
from whisper_ray.launch.signals import stop_requests
from whisper_ray.locations import Location
from whisper_ray.planner.hardware import Hardware
from whisper_ray.reporting.terminal import Terminal

if TYPE_CHECKING:  # Ray Train is slow to import, which can be done while Ray starts
    from whisper_ray.launch.worker_group import Supervisor, WorkerGroup

_SLOW_IMPORTS = ("torch", "whisper_ray.launch.worker_group", "whisper_ray.planner.plan")


class Launcher:
    def __init__(self, log: Location, terminal: Terminal) -> None:
        self._log, self._terminal = log, terminal
        self._held, self._running = ExitStack(), ExitStack()
        self._importer = ThreadPoolExecutor(1)
        self._cluster: Cluster | None = None
        self._workers: WorkerGroup | None = None
        self._asked_to_stop: Callable[[], bool] = lambda: False

    def start_ray_early(self) -> Cluster:
        """A private one. This thread only waits for it, so another imports what the plan needs."""
        import_module("ray")  # in one thread
        self._held.enter_context(self._importer).map(import_module, _SLOW_IMPORTS)
        return self._connect()

    def start_early(self, workers: int | Auto, hardware: Hardware) -> None:
        """Where no plan could choose another number, and a refusal would hold up no one else."""
        if not hardware.has_ray and hardware.gpus <= 1 and workers in ("auto", 1):
            cluster = self._cluster or self.start_ray_early()
            self._start_workers(cluster, place(cluster, 1, hardware.device))
        self._importer.shutdown()

    def run(self, supervisor: Supervisor) -> None:
        """Ray is left again when the job ends."""
        with self._held:
            job = supervisor.job
            assert isinstance(job, Job)
            worker_group = self._workers or self._start(job)
            self._terminal.begin("Starting the workers")
            with stop_requests() as self._asked_to_stop, self._running:
                worker_group.begin(supervisor)
                worker_group.advance()

    def close(self) -> None:
        self._held.close()

    def _start(self, job: Job) -> WorkerGroup:
        layout, cluster = job.layout, self._cluster or self._connect()
        placement = place(cluster, layout.workers, layout.device)
        output = job.folder.path if isinstance(job, TrainingJob) else None
        require_reach(cluster, layout.device, job.task, job.corpora, output, self._terminal)
        return self._start_workers(cluster, placement)

    def _connect(self) -> Cluster:
        self._terminal.begin("Joining Ray" if running_ray() else "Starting Ray")
        import_module("ray")  # before its logger is looked for
        self._held.enter_context(logged_to(self._log))
        self._cluster = self._held.enter_context(connected())
        return self._cluster

    def _start_workers(self, cluster: Cluster, placement: Placement) -> WorkerGroup:
        from whisper_ray.launch.worker_group import WorkerGroup

        worker_group = WorkerGroup(cluster, placement, lambda: self._asked_to_stop())
        self._workers = self._held.enter_context(self._running).enter_context(closing(worker_group))
        return worker_group
