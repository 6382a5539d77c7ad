"""Finds the hardware that a job would run on: the running Ray's nodes, or else this machine."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from whisper_ray.cluster.autoscaling import request_nodes
from whisper_ray.cluster.logs import logged_to
from whisper_ray.cluster.nodes import Cluster, connected, on_nodes, running_ray
from whisper_ray.config.fields import Auto
from whisper_ray.errors import UserError
from whisper_ray.planner import host_memory
from whisper_ray.planner.hardware import Card, Hardware, cpu_has_bf16, fullest_card, this_machine


def measure_hardware(
    device: str,
    workers: int | Auto,
    on_wait: Callable[[str], None],
    trials: int = 1,
    start_ray: Callable[[], object] | None = None,
) -> Hardware:
    """An autoscaler is first asked for the trainers of this many trials.

    `start_ray` may be called meanwhile, but not before a GPU has been checked: from then on, what
    torch says of one goes to a log.
    """
    needed = 1 if workers == "auto" else workers
    if running_ray():
        hardware = _of_ray(device, trials * needed, on_wait)
    else:
        may_have_gpus = device == "cuda" or (device != "cpu" and shutil.which("nvidia-smi"))
        hardware = this_machine(device != "cpu", None if may_have_gpus else start_ray)
    if device == "cuda" and not hardware.card:
        raise UserError(
            f"device=cuda needs {needed} GPUs, and the cluster has 0. Add GPUs, or set device=cpu."
        )
    return hardware


def _of_ray(device: str, wanted: int, on_wait: Callable[[str], None]) -> Hardware:
    with logged_to(Path(os.devnull)), connected() as cluster:
        if wanted and any(node.is_managed for node in cluster.nodes):
            request_nodes(device, wanted, on_wait)
            cluster = Cluster.now()
        gpus = cluster.gpus * (device != "cpu")
        hosts = cluster.hosts("cuda" if gpus else "cpu")
        while not (answers := on_nodes(partial(_measure, gpus > 0), hosts, int(gpus > 0))):
            on_wait(
                f"No {'GPU' if gpus else 'node'} is free yet. `ray status` shows what holds it."
            )
    cards = [answer.card for answer in answers.values() if answer.card]
    card = min(cards, key=lambda card: (card.capability, card.free_bytes), default=None)
    if card:
        card = Card(card.name, min(card.free_bytes for card in cards), card.capability)
    return Hardware(
        card,
        gpus,
        min(answer.host_bytes for answer in answers.values()),
        min(node.cpus for node in hosts),
        len(hosts),
        has_ray=True,
        trainers=0 if gpus else cluster.trainers,
        cpu_has_bf16=all(answer.cpu_has_bf16 for answer in answers.values()),
    )


class _Answer(NamedTuple):
    host_bytes: int
    card: Card | None = None
    cpu_has_bf16: bool = False


def _measure(with_card: bool, node: str) -> _Answer:
    host_bytes = host_memory.available_bytes()  # first, or torch's libraries would count twice
    if with_card:
        return _Answer(host_bytes, fullest_card())
    return _Answer(host_bytes, cpu_has_bf16=cpu_has_bf16())
