"""What would make a job fit. Each remedy is planned again, and offered only if it works."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from whisper_ray.planner.hardware import GIB
from whisper_ray.planner.layout import KEYS, Layout
from whisper_ray.planner.memory import MemoryEstimator
from whisper_ray.planner.model_profile import ModelProfile
from whisper_ray.planner.search import fastest, layouts

_LORA_RANK = 32
_MOST_CARDS = 16
_NOT_FREED = ("device", "workers", "precision", "accumulation")


def remedies(estimator: MemoryEstimator, nearest: Layout) -> Iterator[str]:
    asked, hardware, profile = estimator.asked, estimator.hardware, estimator.profile
    kept = _NOT_FREED if asked["graphs"] else (*_NOT_FREED, "graphs")  # off, they take no memory
    fixed = [name for name in KEYS if asked[name] != "auto" and name not in kept]
    if fixed and _fits(_with(estimator, **dict.fromkeys(fixed, "auto"))):
        yield f"Leave {', '.join(KEYS[name] for name in fixed)} to auto."
    if nearest.workers > 1 and _fits(_with(estimator, workers=1)):
        yield "One worker: workers=1."
    elif nearest.workers < hardware.gpus and _fits(_with(estimator, workers=hardware.gpus)):
        yield f"Shard over every card, though some will idle: workers={hardware.gpus}."
    for setting, smaller in profile.cost_model.trimmed().items():
        if _fits(replace(estimator, profile=ModelProfile(smaller, profile.trainable))):
            yield f"Keep only the part of the vocabulary that the corpus needs: {setting}."
    if not (lora := profile.trainable.lora).rank:
        trainable = replace(profile.trainable, lora=lora.model_copy(update={"rank": _LORA_RANK}))
        if _fits(replace(estimator, profile=ModelProfile(profile.cost_model, trainable))):
            yield f"Train LoRA adapters in place of every weight: lora.rank={_LORA_RANK}."
    if gib := _least_host_gib(estimator):
        yield f"More host RAM: {gib} GiB{'' if hardware.is_named else ' free'}."
    if hardware.card:
        yield from _more_cards(estimator)


def _least_host_gib(estimator: MemoryEstimator) -> int | None:
    unlimited = replace(estimator.hardware, host_bytes=math.inf)
    budgets = map(estimator.budget, layouts(estimator))
    needs = [budget.host_bytes for budget in budgets if budget.overflow(unlimited) <= 1]
    return math.ceil(min(needs) / GIB) if needs else None


def _more_cards(estimator: MemoryEstimator) -> Iterator[str]:
    """The fewest that need no offload."""
    cards = estimator.hardware.gpus
    while (cards := 2 * cards) <= _MOST_CARDS:
        more = _with(estimator, workers=cards, offload="none")
        more = replace(more, hardware=replace(more.hardware, gpus=cards))
        if gib := _least_host_gib(more):
            pinned = estimator.asked["offload"] not in ("auto", "none")
            words = f"workers={cards}" + " zero.offload=none" * pinned
            yield f"More cards: {cards} of them with {words}, and {gib} GiB of host RAM."
            return


def _with(estimator: MemoryEstimator, **changes: Any) -> MemoryEstimator:
    return replace(estimator, asked={**estimator.asked, **changes})


def _fits(estimator: MemoryEstimator) -> bool:
    return fastest(estimator)[1].overflow(estimator.hardware) <= 1
