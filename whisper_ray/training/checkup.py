"""What each worker tries for `doctor`: its stream, its collectives, real updates and its memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from whisper_ray.errors import RunError
from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import CheckupJob
from whisper_ray.planner import host_memory
from whisper_ray.planner.hardware import GIB
from whisper_ray.planner.layout import Layout
from whisper_ray.runs.events import Began, Checked, Report
from whisper_ray.tasks import TASKS
from whisper_ray.tasks.base import Shape, Update
from whisper_ray.tasks.published_shapes import PUBLISHED, whisper_shape
from whisper_ray.tasks.specs import NetworkSpec, TaskSpec, TrainableSpec
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.random_models import engine_for, random_batch, random_objective

_SMALL = {"vocab_size": 1024, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
_SMALL_MODELS = {
    "speech": whisper_shape(64, 1) | _SMALL | {"decoder_start_token_id": 0},
    "text": PUBLISHED["google/mt5-small"] | _SMALL | {"d_model": 64, "d_ff": 64, "num_layers": 1},
}
_PASS, _UPDATES, _RATE = Shape(2, 50, 12), 3, 1e-3
_TOLERANCE = {"fp32": 0.02, "bf16": 0.2, "fp16": 0.2}  # of the fall in the loss
_PLANNED_MARGIN = {"cuda": 1.1, "cpu": 1.25}  # a CPU's figure includes what its process grew by

_STREAM = "See that a node has a CPU to spare beside the workers: `ray status` shows what is free."
_COLLECTIVES = (
    "Open the ports between the nodes, and set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to their "
    "interface. In a container, enlarge /dev/shm. NCCL_DEBUG=INFO shows more."
)
_MEMORY = "Leave the plan a margin, by setting train.micro_batch_size below what it chose."


class _Numbers:
    def make(self, number: int, rank: int, ranks: int) -> int:
        return number


def run_checkup(
    job: CheckupJob, context: DistributedContext, streams: Streams, report: Report
) -> None:
    """Every rank calls this. A check fails if it does on any."""
    announce = context.from_leader(report)
    for name, check, remedy in _checks(job, context, streams):
        announce(Began(f"Checking {name}"))
        try:
            detail, fault = check(), None
        except Exception as error:  # whatever a broken install raises
            detail, fault = "", str(error).strip().partition("\n")[0] or type(error).__name__
        faults = [(rank, text) for rank, text in enumerate(context.gather(fault)) if text]
        if faults:
            where = f"On worker {faults[0][0]}: " if context.size > 1 else ""
            detail = f"{where}{faults[0][1].rstrip('.')}. {remedy}"
        announce(Checked(name, "failed" if faults else "ok", detail))


def _checks(
    job: CheckupJob, context: DistributedContext, streams: Streams
) -> Iterator[tuple[str, Callable[[], str], str]]:
    """Each one's name, what it does, and the remedy if it fails."""
    base = replace(job.layout, precision="fp32")
    numbers = streams(_Numbers(), range(1), context.rank, context.size)  # made meanwhile
    yield "collectives", partial(_reduce, context), _COLLECTIVES
    yield "memory", partial(_compare_memory, job, context), _MEMORY
    layouts: dict[str, dict[str, Any]] = {
        f"train.precision={precision} zero.stage={stage}": {"precision": precision, "stage": stage}
        for precision in job.precisions
        for stage in range(4)
    }
    layouts["zero.offload=optimizer"] = {"stage": 2, "offload": "optimizer"}
    if base.device == "cuda":
        layouts["train.cuda_graphs=true"] = {"precision": job.precisions[-1], "graphs": True}
    for words, changes in layouts.items():
        check = partial(_compare_losses, "speech", replace(base, **changes), context)
        remedy = f"Reinstall with the versions in constraints.txt, or do not use {words}."
        yield f"an update with {words}", check, remedy
    check = partial(_compare_losses, "text", base, context)
    yield "an update of T5", check, "Reinstall with the versions in constraints.txt."
    yield "the data stream", partial(_receive, numbers), _STREAM


def _receive(numbers: Iterator[int]) -> str:
    return f"{len(list(numbers))} item came from a data task"


def _reduce(context: DistributedContext) -> str:
    values = torch.full((2**22,), context.rank + 1.0, device=context.device)
    dist.all_reduce(values[:1].clone())  # the first also connects the ranks
    started = time.perf_counter()
    dist.all_reduce(values)
    if not (values == context.size * (context.size + 1) / 2).all():
        raise RunError("The workers' sum came out wrong")
    if context.size == 1:
        return f"{dist.get_backend()} works with one worker. To try a link, set workers=2"
    rate = values.nbytes / (time.perf_counter() - started) / 1e9
    return f"{context.size} workers sum {rate:.2g} GB a second by {dist.get_backend()}"


def _losses(task: str, layout: Layout, context: DistributedContext) -> list[float]:
    """Every rank has the same batch, so any number of them must give what one does."""
    without_dropout = TaskSpec(network=NetworkSpec(dropout=0))
    cost_model = TASKS[task].cost_model(_SMALL_MODELS[task], without_dropout)
    update = Update(1, [random_batch(cost_model, _PASS)])
    objective = random_objective(cost_model, TrainableSpec())
    with closing(engine_for(objective, cost_model, layout, context)) as engine:
        return [engine.apply(update, _RATE).loss for _ in range(_UPDATES)]


@lru_cache(maxsize=1)
def _losses_on_one_cpu(task: str) -> list[float]:
    return _losses(task, Layout(), DistributedContext(torch.device("cpu"), alone=True))


def _compare_losses(task: str, layout: Layout, context: DistributedContext) -> str:
    losses, expected = _losses(task, layout, context), _losses_on_one_cpu(task)
    gap, fall = np.abs(np.subtract(losses, expected)).max(), expected[0] - expected[-1]
    if not gap <= _TOLERANCE[layout.precision] * fall:
        raise RunError(f"The losses are {_shown(losses)}, and should be {_shown(expected)}")
    return f"its losses differ from one CPU's in fp32 by {gap:.1g}"


def _shown(losses: list[float]) -> str:
    return ", ".join(f"{loss:.3f}" for loss in losses)


def _compare_memory(job: CheckupJob, context: DistributedContext) -> str:
    def held() -> float:
        if context.device.type == "cuda":
            return torch.cuda.max_memory_reserved(context.device)
        return host_memory.own_bytes()  # the allocator keeps what a pass frees

    release_freed_memory()
    before, cost_model = held(), job.cost_model
    objective = random_objective(cost_model, TrainableSpec())
    with closing(engine_for(objective, cost_model, job.layout, context)) as engine:
        engine.dry_run(cost_model.blank(job.heaviest))
        measured = held() - before
    words = f"took {measured / GIB:.2f} GiB, and was planned at {job.planned_bytes / GIB:.2f}"
    if measured > _PLANNED_MARGIN[context.device.type] * job.planned_bytes:
        raise RunError(f"An update of whisper-tiny's shape {words}")
    return f"an update of whisper-tiny's shape {words}"
