"""Joins or starts Ray, and tells what its nodes are for."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from whisper_ray.cluster.scheduling import batch_policy
from whisper_ray.errors import UserError
from whisper_ray.planner import host_memory
from whisper_ray.private import ray_internals
from whisper_ray.redaction import without_secrets

TRAINER, DECODER = "trainer", "decoder"  # custom resources, by which a node can state its role

_ANSWER_WAIT_S = 60

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: int
    id: str = ""
    name: str = ""
    trainers: int = 0
    decoders: float = 0
    is_head: bool = False
    is_managed: bool = False
    """Ray's launcher or KubeRay started it, so an autoscaler may start more."""

    @classmethod
    def of(cls, entry: dict[str, Any]) -> "Node":
        """From an item of `ray.nodes()`."""
        has = entry["Resources"]
        return cls(
            has.get("CPU", 0),
            int(has.get("GPU", 0)),
            entry["NodeID"],
            f"{entry['NodeManagerHostname']} ({entry['NodeManagerAddress']})",
            int(has.get(TRAINER, 0)),
            has.get(DECODER, 0),
            is_head="node:__internal_head__" in has,
            is_managed=bool(entry["Labels"].get("ray.io/node-group")),
        )

    def places(self, device: str) -> int:
        """For trainers, by the node's own word."""
        return self.gpus if device == "cuda" else self.trainers


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    is_local: bool
    """One machine, on loopback."""
    stays_connected: bool = False
    """The caller had joined Ray already, as in a notebook."""
    is_private: bool = False
    """This command started it, and will end it."""

    @classmethod
    def now(cls) -> "Cluster":
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        addresses = [node["NodeManagerAddress"] for node in alive]
        return cls(list(map(Node.of, alive)), is_local=addresses in (["127.0.0.1"], ["::1"]))

    def hosts(self, device: str) -> list[Node]:
        """The nodes that can hold a trainer. On CPUs that is any, unless some offer to."""
        able = [node for node in self.nodes if node.cpus]
        hosts = [node for node in able if node.places(device)] or able * (device == "cpu")
        if not hosts:
            raise UserError(
                "This Ray offers no CPUs for training. Start its nodes with --num-cpus."
            )
        return hosts

    def cpu_nodes(self, device: str) -> list[Node]:
        """Those that are there only to preprocess. The head is one only if it says so."""
        if not any(node.places(device) for node in self.nodes):
            return []
        others = [node for node in self.nodes if node.cpus and not node.places(device)]
        return [n for n in others if n.decoders] or [n for n in others if not n.is_head]

    def decoders(self, device: str) -> list[Node]:
        """The nodes where data tasks run."""
        return self.cpu_nodes(device) or [node for node in self.nodes if node.cpus]

    def describe(self, device: str) -> str:
        cpu_nodes, hosts = self.cpu_nodes(device), len(self.hosts(device))
        cpus = sum(node.cpus for node in cpu_nodes)
        data = f"{len(cpu_nodes)} more, with {cpus:g} CPUs" if cpu_nodes else "the same"
        return f"Trainers can run on {hosts} node{'s' * (hosts > 1)}, and preprocessing on {data}."

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    @property
    def trainers(self) -> int:
        return sum(node.trainers for node in self.nodes)


@contextmanager
def connected() -> Iterator[Cluster]:
    """A Ray that this starts is stopped again. One that was running is left so."""
    import ray

    ours, is_private = not ray.is_initialized(), not running_ray()
    with ray_internals.ray_network_restored():
        if ours:
            handler = signal.getsignal(signal.SIGTERM)
            _connect()
            if threading.current_thread() is threading.main_thread():  # Ray has put in its own
                signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
        try:
            yield replace(Cluster.now(), stays_connected=not ours, is_private=is_private)
        finally:
            if ours:
                ray.shutdown()


def running_ray() -> bool:
    return bool(("ray" in sys.modules and sys.modules["ray"].is_initialized()) or _address())


def _address() -> str | None:
    address = os.environ.get("RAY_ADDRESS") or ray_internals.started_ray_address()
    return None if address == "local" else address


def _connect() -> None:
    import ray

    if address := _address():
        try:
            ray.init(address)
        except (ConnectionError, ValueError) as error:
            raise UserError(
                f"The Ray at {without_secrets(address)} did not answer: {error}\n"
                "Start it, or set RAY_ADDRESS=local to let whisper-ray start its own."
            ) from None
    else:
        start_private_ray()


def start_private_ray(cpus: int | None = None) -> None:
    """It listens on loopback alone, and calls no one."""
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray_internals.keep_ray_on_loopback()
    with (
        ray_internals.without_ray_api_server(),
        ray_internals.without_ray_autoscaler(),
        ray_internals.without_ray_dashboard_agent(),
        ray_internals.with_quick_workers(),
        ray_internals.unwatched(),
        ray_internals.ray_in_its_own_sessions(),
        batch_policy(),
    ):
        ray.init("local", num_cpus=cpus, include_dashboard=False)


def here() -> Any:
    """The scheduling strategy for this process's own node."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def _on(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def on_nodes(ask: Callable[[str], T], nodes: list[Node], gpus: int = 0) -> dict[Node, T]:
    """The answers of those that give one in time. `ask` is told its node's id."""
    import ray

    def answer(pickled: bytes, node: str) -> T | Exception:  # sent whole: it needs no package
        try:
            return pickle.loads(pickled)(node)
        except Exception as error:
            return error

    task, question = ray.remote(num_cpus=0, num_gpus=gpus)(answer), pickle.dumps(ask)
    asked = {task.options(scheduling_strategy=_on(n.id)).remote(question, n.id): n for n in nodes}
    ready, late = ray.wait(list(asked), num_returns=len(asked), timeout=_ANSWER_WAIT_S)
    for pending in late:
        ray.cancel(pending)
    answers = {}
    for reference in ready:
        try:
            found = ray.get(reference)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError:
            continue  # its node has just gone
        if isinstance(found, ImportError):
            raise UserError(
                f"The node {asked[reference].name} cannot run this version of whisper-ray: {found}."
                "\nInstall it there, or submit the command as a Ray job, which takes it along."
            )
        if isinstance(found, UserError):
            raise UserError(f"On the node {asked[reference].name}: {found}")
        if isinstance(found, Exception):
            raise found
        answers[asked[reference]] = found
    return answers


def kills(node: str) -> int:
    """For `on_nodes`. It is here because this module is quick to import."""
    return host_memory.kills()
