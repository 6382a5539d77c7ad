"""Lists the layouts that a config leaves open, and takes the fastest that fits."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypeVar

from whisper_ray.config import Config
from whisper_ray.errors import UserError
from whisper_ray.planner.budget import Budget, MemoryEstimator
from whisper_ray.planner.hardware import Hardware
from whisper_ray.planner.layout import EVAL_ROWS, OVERHEAD_TOKENS, PASS_TOKENS, Layout
from whisper_ray.planner.workload import Workload

# How much longer a run takes for each. They are estimates, and only their order matters much.
_STAGE = {0: 1.0, 1: 1.02, 2: 1.08, 3: 1.25}
_OFFLOAD = {"none": 1.0, "optimizer": 1.8, "all": 3.0}
_RECOMPUTE, _BLOCKING_SAVES, _EVALUATION_ON_HOST = 1.33, 1.03, 4.0
_IDLE_CARDS = 1.35  # that only hold shards: dearer than recomputing, and cheaper than offload

_OFFLOAD_STAGES = {"none": (0, 1, 2, 3), "optimizer": (1, 2, 3), "all": (3,)}

T = TypeVar("T")


def fastest(estimator: MemoryEstimator) -> tuple[Layout, Budget]:
    """If none fits, the one that comes nearest."""
    tried, choices = [], list(layouts(estimator))
    useful = choices[0].workers
    for layout in sorted(choices, key=lambda c: _slowness(c) * _IDLE_CARDS ** (c.workers > useful)):
        tried.append((layout, budget := estimator.budget(layout)))
        if budget.overflow(estimator.hardware) <= 1:
            return layout, budget
    return min(tried, key=lambda pair: round(pair[1].overflow(estimator.hardware), 2))


def _slowness(layout: Layout) -> float:
    return (
        _STAGE[layout.stage]
        * _OFFLOAD[layout.offload]
        * (1 + OVERHEAD_TOKENS[layout.device] / layout.tokens)
        * (1 + 0.1 / layout.eval_rows)
        * _RECOMPUTE**layout.recompute
        * _EVALUATION_ON_HOST**layout.eval_on_host
        * _BLOCKING_SAVES ** (not layout.background)
    )


def layouts(estimator: MemoryEstimator) -> Iterator[Layout]:
    config, hardware, workload = estimator.config, estimator.hardware, estimator.workload
    useful = choose_workers(config, hardware, workload.usual_rows)
    for workers in sorted({useful, choose_workers(config, hardware, hardware.gpus)}):
        yield from _layouts_of(workers, estimator)


def _layouts_of(workers: int, estimator: MemoryEstimator) -> Iterator[Layout]:
    config, hardware, workload = estimator.config, estimator.hardware, estimator.workload
    device = "cuda" if hardware.card else "cpu"
    precision = choose_precision(config, hardware, estimator.profile.cost_model.allows_fp16)
    for sharding, recompute, passes, eval_rows, on_host, background in product(
        _shardings(config, device, workers),
        _either(config.train.gradient_checkpointing, (False, True)),
        _passes(config, workload, device, workers),
        _either(config.eval.batch_size, EVAL_ROWS),
        _either(config.eval.on_host, (False, True)),
        _either(config.checkpoint.background, (True, False)),
    ):
        yield Layout(
            device,
            workers,
            precision,
            *sharding,
            recompute,
            *passes,
            eval_rows,
            on_host,
            background,
        )


def _either(setting: Any, choices: Sequence[T]) -> Sequence[T]:
    return choices if setting == "auto" else (setting,)


def _shardings(config: Config, device: str, workers: int) -> list[tuple[int, str]]:
    zero = config.zero
    offloads = _either(zero.offload, list(_OFFLOAD) if device == "cuda" else ["none"])
    stages = _either(zero.stage, (1, 2, 3) if workers > 1 else (0, 1, 2, 3))
    pairs = [(s, o) for s, o in product(stages, offloads) if s in _OFFLOAD_STAGES[o]]
    if not pairs:
        raise UserError(
            f"zero.offload={zero.offload} needs zero.stage={_OFFLOAD_STAGES[zero.offload][0]} or "
            f"more, and it is {zero.stage}. Raise it, or leave it to auto."
        )
    return pairs


def _passes(config: Config, workload: Workload, device: str, workers: int) -> list[tuple[int, int]]:
    """The most rows and the most positions in a pass. Shorter rows make a pass of more rows."""
    train, lengths = config.train, [row.source + row.target for row in workload.extremes]
    longest, shortest = max(lengths), min(lengths)
    passes = workers * (1 if train.accumulation == "auto" else train.accumulation)
    most = math.ceil(workload.rows / passes)
    rows, tokens = train.micro_batch_size, train.micro_batch_tokens
    if rows != "auto":
        return [(rows, min(rows, most) * longest if tokens == "auto" else tokens)]
    sizes, count = [], min(most, max(1, round(PASS_TOKENS[device] / longest)))
    while count:
        sizes.append(count * longest)
        count = count * 3 // 4
    return [(max(1, min(most, size // shortest)), size) for size in _either(tokens, sizes)]


def choose_workers(config: Config, hardware: Hardware, useful: int) -> int:
    if config.workers == "auto":
        return max(1, min(hardware.gpus or hardware.trainers, useful))
    if hardware.card and config.workers > hardware.gpus:
        raise UserError(
            f"workers={config.workers} needs {config.workers} GPUs, and the cluster has "
            f"{hardware.gpus}. Lower workers, add GPUs, or set device=cpu."
        )
    if 0 < hardware.trainers < config.workers:
        raise UserError(
            f"workers={config.workers} is more than the {hardware.trainers} that the cluster's "
            "`trainer` resources make room for. Lower workers, or add nodes."
        )
    return config.workers


def choose_precision(config: Config, hardware: Hardware, allows_fp16: bool) -> str:
    precision, card = config.train.precision, hardware.card
    if precision == "fp16" and card is None:
        raise UserError("train.precision=fp16 needs a GPU. On a CPU use fp32, or bf16.")
    if card is None or precision in ("fp32", "fp16"):
        return "fp32" if precision == "auto" else precision
    if card.has_bf16:
        return "bf16"
    fallback = "fp16" if allows_fp16 else "fp32"
    if precision == "bf16":
        raise UserError(f"train.precision=bf16: a {card.name} has no bf16. Use {fallback}.")
    return fallback
