"""On an autoscaling cluster, asks for a job's nodes before the job is planned for them."""

import time
from collections.abc import Callable

from whisper_ray import private
from whisper_ray.config import Config
from whisper_ray.errors import UserError
from whisper_ray.training.cluster import DECODER, TRAINER, Cluster

_POLL_S = 1.0
_REFUSED_AFTER_S = 12  # two of the autoscaler's rounds
_REMIND_EVERY_S = 60


def muster(config: Config, trials: int, say: Callable[[str], None]) -> None:
    """Ray tells a driver nothing of the nodes that it could start, so the only way is to ask."""
    kinds = {"auto": ("GPU", TRAINER, "CPU"), "cuda": ("GPU",), "cpu": (TRAINER, "CPU")}
    count = trials * (1 if config.workers == "auto" else config.workers)
    kind = next((kind for kind in kinds[config.device] if _obtain(kind, 1, say)), None)
    if kind == "CPU":
        return
    if kind and _obtain(kind, count, say):
        if not Cluster.now().cpu_nodes("cuda" if kind == "GPU" else "cpu"):
            _obtain(DECODER, 1, say)  # with none, the trainers' own nodes preprocess
        return
    kind = kind or kinds[config.device][-1]
    raise UserError(
        f"The job needs {count} x {kind}. The cluster has {_held(kind):g}, and its autoscaler "
        "cannot add the rest. Lower workers, or raise that node group's limit."
    )


def _obtain(kind: str, count: int, say: Callable[[str], None]) -> bool:
    from ray.util import placement_group, remove_placement_group

    if _held(kind) >= count:
        return True
    request = placement_group([{kind: 1}] * count)
    hopeful, said = time.monotonic(), -float(_REMIND_EVERY_S)
    try:
        while (held := _held(kind)) < count:
            now = time.monotonic()
            if now - said >= _REMIND_EVERY_S:
                said = now
                say(f"Waiting for the autoscaler: {count} x {kind}, of which it has {held:g}.")
            if not private.autoscaler_refuses(kind):
                hopeful = now
            elif now - hopeful > _REFUSED_AFTER_S:
                say(f"The autoscaler cannot give {count} x {kind}.")
                return False
            time.sleep(_POLL_S)
        return True
    finally:
        remove_placement_group(request)


def _held(kind: str) -> float:
    nodes = Cluster.now().nodes
    field = {"CPU": "cpus", "GPU": "gpus", TRAINER: "trainers", DECODER: "decoders"}[kind]
    return sum(getattr(node, field) for node in nodes)
