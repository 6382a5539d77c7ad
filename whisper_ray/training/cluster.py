"""Joins or starts Ray, and shares its CPUs between trainers and data tasks."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from whisper_ray import private
from whisper_ray.errors import UserError

_MOST_DATA_TASKS = 8  # for each trainer
_ANSWER_WAIT_S = 30

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: int
    id: str = ""


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    is_local: bool
    """One machine, on loopback."""
    stays_connected: bool = False
    """The caller had joined Ray already, as in a notebook."""

    @classmethod
    def now(cls) -> "Cluster":
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        return cls(
            [
                Node(n["Resources"].get("CPU", 0), int(n["Resources"].get("GPU", 0)), n["NodeID"])
                for n in alive
            ],
            is_local=[node["NodeManagerAddress"] for node in alive] in (["127.0.0.1"], ["::1"]),
        )

    def hosts(self, device: str) -> list[Node]:
        """The nodes that can hold a trainer."""
        if hosts := [node for node in self.nodes if node.cpus and (device == "cpu" or node.gpus)]:
            return hosts
        raise UserError("This Ray offers no CPUs for training. Start its nodes with --num-cpus.")

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)


@dataclass(frozen=True)
class Placement:
    """Ray's CPUs are only bookkeeping: `threads` is what a trainer really uses."""

    workers: int
    device: Literal["cpu", "cuda"]
    trainer_cpus: float
    threads: int
    data_task_cpus: float
    data_tasks: int

    @property
    def resources(self) -> dict[str, float]:
        """Of one trainer."""
        return {"CPU": self.trainer_cpus} | ({"GPU": 1} if self.device == "cuda" else {})


def place(cluster: Cluster, workers: int, device: Literal["cpu", "cuda"]) -> Placement:
    """Trainers never take every CPU: Ray would wait for a data task for ever, and say nothing."""
    if device == "cuda" and workers > cluster.gpus:
        raise UserError(
            f"workers={workers} needs {workers} GPUs, and the cluster has {cluster.gpus}. "
            "Lower workers, add GPUs, or set device=cpu."
        )
    hosts = cluster.hosts(device)
    if device == "cuda":
        share = min(node.cpus / min(node.gpus, workers) for node in hosts)
        trainer_cpus, threads = _request(min(1, share / 2)), max(1, int(share / 2))
    else:
        # The largest share that gives every worker a place.
        shares = (node.cpus / count for node in hosts for count in range(1, workers + 1))
        share = sorted(shares, reverse=True)[workers - 1]
        trainer_cpus, threads = _request(share * 0.75), max(1, int(share))
    spare = (cluster.cpus - workers * trainer_cpus) / workers
    task_cpus = _request(min(1, spare, share - trainer_cpus))
    tasks = min(_MOST_DATA_TASKS, max(1, int(spare / task_cpus)))
    return Placement(workers, device, trainer_cpus, threads, task_cpus, tasks)


def _request(cpus: float) -> float:
    """Ray takes fractions only below one."""
    return math.floor(cpus) if cpus >= 1 else max(math.floor(cpus * 1000), 1) / 1000


@contextmanager
def connected() -> Iterator[Cluster]:
    """A Ray that this starts is stopped again. One that was running is left so."""
    import ray

    ours = not ray.is_initialized()
    if ours:
        handler = signal.getsignal(signal.SIGTERM)
        _connect()
        if threading.current_thread() is threading.main_thread():  # Ray has put in its own
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
    try:
        yield replace(Cluster.now(), stays_connected=not ours)
    finally:
        if ours:
            ray.shutdown()


def running_ray() -> bool:
    return bool(("ray" in sys.modules and sys.modules["ray"].is_initialized()) or _address())


def _address() -> str | None:
    address = os.environ.get("RAY_ADDRESS") or private.started_ray_address()
    return None if address == "local" else address


def _connect() -> None:
    import ray

    if address := _address():
        try:
            ray.init(address)
        except ConnectionError as error:
            raise UserError(
                f"The Ray at {address} did not answer: {error}\n"
                "Start it, or set RAY_ADDRESS=local to let whisper-ray start its own."
            ) from None
    else:
        start_private_ray()


def start_private_ray(cpus: int | None = None) -> None:
    """It listens on loopback alone, and calls no one."""
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    private.keep_ray_on_loopback()
    with private.without_ray_api_server(), private.ray_in_its_own_sessions():
        ray.init("local", num_cpus=cpus, include_dashboard=False)


def here() -> Any:
    """The scheduling strategy for this process's own node."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def _on(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def on_nodes(ask: Callable[[int], T], nodes: list[Node], gpus: int = 0) -> list[T]:
    """The answers of those that give one in time. `ask` is told how many GPUs it holds."""
    import ray

    task = ray.remote(num_cpus=0, num_gpus=gpus)(ask)
    asked = [task.options(scheduling_strategy=_on(node.id)).remote(gpus) for node in nodes]
    ready, late = ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_WAIT_S)
    for question in late:
        ray.cancel(question)
    answers = []
    for answer in ready:
        try:
            answers.append(ray.get(answer))
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError:
            continue  # its node has just gone
    return answers
