"""Lists the layouts that a config leaves open, and takes the fastest that fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

from whisper_ray.config.fields import Auto
from whisper_ray.errors import UserError
from whisper_ray.planner.hardware import Hardware
from whisper_ray.planner.layout import EVAL_ROWS, PASS_TOKENS, Layout, LayoutSpec, overhead_tokens
from whisper_ray.planner.memory import Budget, MemoryEstimator
from whisper_ray.planner.workload import Workload

# How much longer a run takes for each. They are estimates, and only their order matters much.
_STAGE = {0: 1.0, 1: 1.02, 2: 1.08, 3: 1.25}
_OFFLOAD = {"none": 1.0, "optimizer": 1.8, "all": 3.0}
_RECOMPUTE, _BLOCKING_SAVES, _EVALUATION_ON_HOST = 1.33, 1.03, 4.0
_UNPINNED, _NO_GRAPHS = 1.2, 1.3
_SPARE_TOKENS = 1.25  # beyond the sampled updates, so that a larger one too takes one pass
_IDLE_CARDS = 1.35  # that only hold shards: dearer than recomputing, and cheaper than offload

_OFFLOAD_STAGES = {"none": (0, 1, 2, 3), "optimizer": (1, 2, 3), "all": (3,)}

T = TypeVar("T")


def fastest(estimator: MemoryEstimator) -> tuple[Layout, Budget]:
    """If none fits, the one that comes nearest."""
    tried, choices = [], list(layouts(estimator))
    useful = choices[0].workers

    def slowness(layout: Layout) -> float:
        return _slowness(layout, estimator.workload) * _IDLE_CARDS ** (layout.workers > useful)

    for layout in sorted(choices, key=slowness):
        tried.append((layout, budget := estimator.budget(layout)))
        if budget.overflow(estimator.hardware) <= 1:
            return layout, budget
    return min(tried, key=lambda pair: round(pair[1].overflow(estimator.hardware), 2))


def _slowness(layout: Layout, workload: Workload) -> float:
    # A pass smaller than its overhead leaves the device idle, unless the update is as small.
    worthwhile = 0 if layout.graphs else min(layout.overhead, workload.tokens / layout.workers)
    return (
        _STAGE[layout.stage]
        * _OFFLOAD[layout.offload]
        * (max(1, worthwhile / layout.tokens) + Layout.overhead / layout.tokens)
        * _NO_GRAPHS ** (not layout.graphs)
        * _UNPINNED ** (layout.offload != "none" and not layout.pinned)
        * (1 + 0.1 / layout.eval_rows)
        * _RECOMPUTE**layout.recompute
        * _EVALUATION_ON_HOST**layout.eval_on_host
        * _BLOCKING_SAVES ** (not layout.background)
    )


def layouts(estimator: MemoryEstimator) -> Iterator[Layout]:
    asked, hardware = estimator.asked, estimator.hardware
    useful = choose_workers(
        asked["workers"],
        hardware,
        estimator.workload.useful_workers(estimator.profile.cost_model.pads),
    )
    for workers in sorted({useful, choose_workers(asked["workers"], hardware, hardware.gpus)}):
        yield from _layouts_of(workers, estimator)


def _layouts_of(workers: int, estimator: MemoryEstimator) -> Iterator[Layout]:
    asked, hardware, cost_model = estimator.asked, estimator.hardware, estimator.profile.cost_model
    (accumulation,) = either(asked["accumulation"], [1])
    card_bytes = hardware.card.free_bytes if hardware.card else None
    fixed = Layout(
        hardware.device,
        workers,
        choose_precision(asked["precision"], hardware, cost_model.allows_fp16),
        accumulation=accumulation,
        pads=cost_model.pads,
        overhead=overhead_tokens(card_bytes, cost_model.attention_width),
    )
    for sharded, recompute in product(
        _shardings(asked, fixed), either(asked["recompute"], (False, True))
    ):
        for layout in _speedups(replace(sharded, recompute=recompute), estimator):
            for (rows, tokens), eval_rows, on_host, background in product(
                _passes(asked, layout, estimator.workload),
                either(asked["eval_rows"], EVAL_ROWS[hardware.device]),
                either(asked["eval_on_host"], (False, True)),
                either(asked["background"], (True, False)),
            ):
                sized = replace(layout, rows=rows, tokens=tokens, eval_rows=eval_rows)
                yield replace(sized, eval_on_host=on_host, background=background)


def _speedups(layout: Layout, estimator: MemoryEstimator) -> Iterator[Layout]:
    """With and without what only takes memory. One that cannot apply is off, whatever was asked."""
    asked, hardware, workload = estimator.asked, estimator.hardware, estimator.workload
    cost_model, graphs, pinned = estimator.profile.cost_model, [False], [False]
    if hardware.card and layout.offload != "none":
        pinned = [*either(asked["pinned"], (True, False))]
    if hardware.card and cost_model.allows_graphs and not (layout.stage or layout.recompute):
        lags = workload.tokens / layout.workers < 2 * layout.overhead
        graphs = [*either(asked["graphs"], (True, False) if lags else (False,))]
    for has_graphs, is_pinned in product(graphs, pinned):
        yield replace(layout, graphs=has_graphs, pinned=is_pinned)


def either(setting: Any, choices: Sequence[T]) -> Sequence[T]:
    return choices if setting == "auto" else (setting,)


def _shardings(asked: LayoutSpec, fixed: Layout) -> list[Layout]:
    stage, offload = asked["stage"], asked["offload"]
    offloads = either(offload, list(_OFFLOAD) if fixed.device == "cuda" else ["none"])
    stages = either(stage, (1, 2, 3) if fixed.workers > 1 else (0, 1, 2, 3))
    pairs = [(s, o) for s, o in product(stages, offloads) if s in _OFFLOAD_STAGES[o]]
    if not pairs:
        raise UserError(
            f"zero.offload={offload} needs zero.stage={_OFFLOAD_STAGES[offload][0]} or "
            f"more, and it is {stage}. Raise it, or leave it to auto."
        )
    return [replace(fixed, stage=stage, offload=offload) for stage, offload in pairs]


def _passes(asked: LayoutSpec, fixed: Layout, workload: Workload) -> list[tuple[int, int]]:
    """The most rows and the most positions in a pass. Shorter rows make a pass of more rows."""
    lengths = [row.source + row.target for row in workload.extremes]
    longest, shortest = max(lengths), min(lengths)
    most = math.ceil(workload.rows / (fixed.workers * fixed.accumulation))
    rows, tokens = asked["rows"], asked["tokens"]
    if rows != "auto":
        return [(rows, min(rows, most) * longest if tokens == "auto" else tokens)]
    sizes, count = [], min(most, max(1, round(PASS_TOKENS[fixed.device] / longest)))
    if not fixed.pads:
        own = _SPARE_TOKENS * workload.tokens / (fixed.workers * fixed.accumulation)
        count = min(count, math.ceil(own / longest))
    while count:
        sizes.append(count * longest)
        count = count * 3 // 4
    return [(max(1, min(most, size // shortest)), size) for size in either(tokens, sizes)]


def choose_workers(asked: int | Auto, hardware: Hardware, useful: int) -> int:
    if asked == "auto":
        return max(1, min(hardware.gpus or hardware.trainers, useful))
    if hardware.card and asked > hardware.gpus:
        raise UserError(
            f"workers={asked} needs {asked} GPUs, and the cluster has "
            f"{hardware.gpus}. Lower workers, add GPUs, or set device=cpu."
        )
    if 0 < hardware.trainers < asked:
        raise UserError(
            f"workers={asked} is more than the {hardware.trainers} that the cluster's "
            "`trainer` resources make room for. Lower workers, or add nodes."
        )
    return asked


def choose_precision(precision: str, hardware: Hardware, allows_fp16: bool) -> str:
    *_, best = (name for name in hardware.precisions if allows_fp16 or name != "fp16")
    if precision == "fp16" and hardware.card is None:
        raise UserError("train.precision=fp16 needs a GPU. On a CPU use fp32, or bf16.")
    if precision == "bf16" and hardware.card and not hardware.card.has_bf16:
        raise UserError(f"train.precision=bf16: a {hardware.card.name} has no bf16. Use {best}.")
    return best if precision == "auto" else precision
