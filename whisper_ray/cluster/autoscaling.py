"""On an autoscaling cluster, asks for a job's nodes before the job is planned for them."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from whisper_ray.cluster.nodes import DECODER, TRAINER, Cluster
from whisper_ray.errors import UserError
from whisper_ray.private import ray_internals

_POLL_S = 1.0
_REFUSED_AFTER_S = 12  # two of the autoscaler's rounds
_REMIND_EVERY_S = 60
_DECODER_PATIENCE_S = 300


def request_nodes(device: str, workers: int, say: Callable[[str], None]) -> None:
    """Ray tells a driver nothing of the nodes that it could start, so the only way is to ask."""
    kinds = {"auto": ("GPU", TRAINER, "CPU"), "cuda": ("GPU",), "cpu": (TRAINER, "CPU")}
    with ExitStack() as held:  # or the first nodes would be idle, and go, before the last came
        obtain = partial(_obtain, held, say)
        kind = next((kind for kind in kinds[device] if obtain(kind, 1)), None)
        if kind == "CPU":
            return
        if kind and obtain(kind, workers - 1, already=1):
            if not Cluster.now().cpu_nodes("cuda" if kind == "GPU" else "cpu"):
                obtain(DECODER, 1, patience=_DECODER_PATIENCE_S)  # trainers can do without
            return
    kind = kind or kinds[device][-1]
    raise UserError(
        f"The job needs {workers} x {kind}. The cluster has {_held(kind):g}, and its autoscaler "
        "cannot add the rest. Lower workers, or raise that node group's limit."
    )


def _obtain(
    held: ExitStack,
    say: Callable[[str], None],
    kind: str,
    more: int,
    already: int = 0,
    patience: float = math.inf,
) -> bool:
    from ray.util import placement_group, remove_placement_group

    if not more:
        return True
    with ExitStack() as request:
        request.callback(remove_placement_group, placement_group([{kind: 1}] * more))
        started = hopeful = time.monotonic()
        count, said = already + more, -math.inf
        while (has := _held(kind)) < count:
            now = time.monotonic()
            if now - said >= _REMIND_EVERY_S:
                said = now
                say(f"Waiting for the autoscaler: {count} x {kind}, of which it has {has:g}.")
            refuses = ray_internals.autoscaler_refuses(kind)
            if refuses is False or (refuses is None and kind == "GPU"):  # never guess there is none
                hopeful = now
            if now - hopeful > _REFUSED_AFTER_S or now - started > patience:
                say(f"The autoscaler did not give {count} x {kind}.")
                return False
            time.sleep(_POLL_S)
        held.push(request.pop_all())
    return True


def _held(kind: str) -> float:
    nodes = Cluster.now().nodes
    field = {"CPU": "cpus", "GPU": "gpus", TRAINER: "trainers", DECODER: "decoders"}[kind]
    return sum(getattr(node, field) for node in nodes)
