"""The `doctor` verb: checks this machine or cluster by real updates, with no download."""

import os
import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.cluster.installation import inspect_machine
from whisper_ray.cluster.logs import logged_to
from whisper_ray.cluster.nodes import connected, on_nodes, running_ray
from whisper_ray.cluster.placement import place
from whisper_ray.config import Config
from whisper_ray.errors import Interrupted, RunError, UserError, counted
from whisper_ray.job.jobs import CheckupJob
from whisper_ray.job.resolve import resolve_checkup
from whisper_ray.launch.recovery import Crash
from whisper_ray.launch.worker_group import WorkerGroup
from whisper_ray.planner.search import choose_workers
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Began, Checked, Event

_PATIENCE_S = 120  # for one check: a collective that cannot connect never ends
_WORKERS = (
    "`ray status` shows whether they had a place, and Ray's logs why one ended. Between nodes, "
    "open the ports, and set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to their interface."
)


def doctor(config: Config, terminal: Terminal) -> dict[str, Any]:
    terminal.begin("Checking the installation")
    checks = _inspect(config.device != "cpu")
    if all(check.status != "failed" for check in checks):
        checks += _try_workers(config, terminal)
    failed = sum(check.status == "failed" for check in checks)
    result = {"ok": not failed, "checks": list(map(asdict, checks))}
    if failed:
        raise RunError(f"{counted(failed, 'check')} failed. Each says what to do.", result)
    return result


def _inspect(wants_gpu: bool) -> list[Checked]:
    if not running_ray():
        return [Checked(*finding) for finding in inspect_machine(wants_gpu)]
    with logged_to(Path(os.devnull)), connected() as cluster:
        hosts = cluster.hosts("cuda" if wants_gpu and cluster.gpus else "cpu")
        answers = on_nodes(partial(inspect_machine, wants_gpu), hosts)
    silent = "It did not answer. See `ray status`, and restart Ray there."
    return [
        Checked(*finding)
        for node in hosts
        for finding in answers.get(node, [(f"the node {node.name}", "failed", silent)])
    ]


def _try_workers(config: Config, terminal: Terminal) -> list[Checked]:
    def refuse_to_wait(reason: str) -> None:
        raise UserError(reason)

    hardware = measure_hardware(config.device, config.workers, refuse_to_wait, trials=0)
    workers = choose_workers(config.workers, hardware, useful=2**31)
    supervisor = _Supervisor(terminal)
    with logged_to(Path(os.devnull)), connected() as cluster:
        placement = place(cluster, workers, hardware.device)
        with closing(WorkerGroup(cluster, placement, supervisor.has_waited_enough)) as group:
            supervisor.job = resolve_checkup(hardware, workers)  # while they start
            try:
                group.begin(supervisor)
                group.advance()
            except Interrupted:
                if not supervisor.has_waited_enough():
                    raise
                supervisor.fail(f"did not end in {_PATIENCE_S} s")
            except RunError as error:
                supervisor.fail(f"lost the workers ({str(error).strip().splitlines()[-1]})")
    return supervisor.checks


class _Supervisor:
    job: CheckupJob
    has_unsaved_work = wants_to_finish = False

    def __init__(self, terminal: Terminal) -> None:
        self.checks: list[Checked] = []
        self._terminal = terminal
        self(Began("Starting the workers"))

    def next_job(self, crash: Crash | None) -> CheckupJob:
        return self.job

    def __call__(self, event: Event) -> None:
        if isinstance(event, Began):
            self._title, self._since = event.title, time.monotonic()
            self._terminal.begin(event.title)
        elif isinstance(event, Checked):
            self.checks.append(event)

    def has_waited_enough(self) -> bool:
        return time.monotonic() - self._since > _PATIENCE_S

    def fail(self, how: str) -> None:
        self.checks.append(Checked("workers", "failed", f'"{self._title}" {how}. {_WORKERS}'))
