"""Shares a cluster between trainers and data tasks."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from whisper_ray.cluster.nodes import DECODER, TRAINER, Cluster
from whisper_ray.errors import UserError
from whisper_ray.private import ray_internals

_MOST_DATA_TASKS = 16  # for each trainer, whose stream buffers the results of all


@dataclass(frozen=True)
class Placement:
    """Ray's CPUs are only bookkeeping: `threads` is what a trainer really uses."""

    workers: int
    device: str
    trainer_cpus: float
    threads: int
    data_task_cpus: float
    data_tasks: int
    on_trainer_nodes: bool = False
    apart: Literal["by_resource", "by_exclusion"] | None = None
    """How data tasks are kept on the CPU nodes, if there are any."""

    @property
    def resources(self) -> dict[str, float]:
        """Of one trainer."""
        place = (
            {"GPU": 1} if self.device == "cuda" else {TRAINER: 1} if self.on_trainer_nodes else {}
        )
        return {"CPU": self.trainer_cpus} | place

    @property
    def data_environment(self) -> dict[str, Any]:
        """A data task that takes a trainer's own CPUs gives way to it. A GPU's must not."""
        shares = self.device == "cpu" and not self.apart
        return {"runtime_env": {"env_vars": ray_internals.LOW_PRIORITY}} if shares else {}

    def data_task(self, cluster: Cluster) -> tuple[dict[str, Any], int]:
        """Ray's options for one, and how many a trainer may run. Nodes come and go in a run."""
        options: dict[str, Any] = {"num_cpus": self.data_task_cpus, **self.data_environment}
        if not self.apart:
            return options, self.data_tasks
        if self.apart == "by_resource":
            options["resources"] = {DECODER: self.data_task_cpus}
        else:
            others = (n.id for n in cluster.nodes if n.is_head or n.places(self.device))
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(others)})"}
        # Twice what the nodes hold: a queue is what makes an autoscaler add more.
        room = sum(node.cpus for node in cluster.cpu_nodes(self.device)) / self.data_task_cpus
        return options, min(_MOST_DATA_TASKS, max(2, math.ceil(2 * room / self.workers)))


def place(cluster: Cluster, workers: int, device: str) -> Placement:
    """Trainers never take every CPU: Ray would wait for a data task for ever, and say nothing."""
    if device == "cuda" and workers > cluster.gpus:
        raise UserError(
            f"workers={workers} needs {workers} GPUs, and the cluster has {cluster.gpus}. "
            "Lower workers, add GPUs, or set device=cpu."
        )
    on_trainer_nodes = device == "cpu" and cluster.trainers > 0
    hosts = cluster.hosts(device)
    if device == "cuda" or on_trainer_nodes:
        share = min(node.cpus / min(node.places(device), workers) for node in hosts)
    else:
        # The largest share that gives every worker a place.
        shares = (node.cpus / count for node in hosts for count in range(1, workers + 1))
        share = sorted(shares, reverse=True)[workers - 1]
    if device == "cuda":
        trainer_cpus, threads = _request(min(1, share / 2)), max(1, int(share / 2))
    else:
        trainer_cpus, threads = _request(share * 0.75), max(1, int(share))
    spare = (cluster.cpus - workers * trainer_cpus) / workers
    task_cpus = _request(min(1, spare, share - trainer_cpus))
    tasks = min(_MOST_DATA_TASKS // 2, max(1, int(spare / task_cpus)))
    placement = Placement(
        workers, device, trainer_cpus, threads, task_cpus, tasks, on_trainer_nodes
    )
    if not (cpu_nodes := cluster.cpu_nodes(device)):
        return placement
    return replace(
        placement,
        threads=max(1, int(share)),
        data_task_cpus=min(1, *(min(n.cpus, n.decoders or n.cpus) for n in cpu_nodes)),
        apart="by_resource" if cpu_nodes[0].decoders else "by_exclusion",
    )


def _request(cpus: float) -> float:
    """Ray takes fractions only below one."""
    return math.floor(cpus) if cpus >= 1 else max(math.floor(cpus * 1000), 1) / 1000
