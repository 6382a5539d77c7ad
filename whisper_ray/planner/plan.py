"""A job's plan: its layout, what that takes, and how long it may run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

from whisper_ray.errors import UserError
from whisper_ray.planner.cuda import OLDEST_CARD_OF_CUDA_13, needs_older_build
from whisper_ray.planner.hardware import GIB, Hardware, measure_cpu
from whisper_ray.planner.layout import EVAL_ROWS, KEYS, Layout, LayoutSpec
from whisper_ray.planner.memory import Budget, MemoryEstimator, Parts
from whisper_ray.planner.model_profile import ModelProfile
from whisper_ray.planner.remedies import remedies
from whisper_ray.planner.search import choose_precision, choose_workers, either, fastest
from whisper_ray.tasks.base import CostModel, Shape
from whisper_ray.tasks.specs import TrainableSpec

_SHARE_OF_PEAK_SPEED = 0.6  # that a whole update reaches, against one large product
_BF16_SPEEDUP = 2  # an estimate: products gain more, and the rest of an update less
_PROCESS_BYTES, _CPUS_AN_EVALUATOR = GIB, 4
_EVALUATION_MARGIN = 1.15
_AMPLE = 0.5  # of the memory: plans have been out by an eighth at most


@dataclass(frozen=True)
class Plan:
    estimator: MemoryEstimator
    layout: Layout
    budget: Budget

    @classmethod
    def make(cls, estimator: MemoryEstimator, preferring: LayoutSpec | None = None) -> "Plan":
        """`preferring` are choices to keep if they fit, and call for no more offload."""
        free = cls(estimator, *fastest(estimator))
        if preferring:
            estimator = replace(estimator, asked={**estimator.asked, **preferring})
            kept = cls(estimator, *fastest(estimator))
            if kept.fits and kept.layout.offload in ("none", free.layout.offload):
                return kept
        return free

    @property
    def fits(self) -> bool:
        return self.budget.overflow(self.estimator.hardware) <= 1

    @property
    def has_room_to_spare(self) -> bool:
        """On a CPU, where a trial pass takes seconds and the plan's errors have been measured."""
        hardware = self.estimator.hardware
        return not hardware.card and self.budget.overflow(hardware) < _AMPLE

    def report(self, steps: int | None) -> dict[str, Any]:
        layout, budget, estimator = self.layout, self.budget, self.estimator
        profile, hardware, workload = estimator.profile, estimator.hardware, estimator.workload
        limits, disk = layout.pass_limits, estimator.disk()
        on_device = hardware.card.free_bytes if hardware.card else hardware.host_bytes
        seconds = self._seconds_an_update()
        return {
            "fits": self.fits,
            "hardware": hardware.describe(),
            "parameters": profile.parameters,
            "trained_parameters": profile.trained,
            "device": layout.device,
            "workers": layout.workers,
            "precision": layout.precision,
            "zero_stage": layout.stage,
            "offload": layout.offload,
            "gradient_checkpointing": layout.recompute,
            "batch_size": workload.batch_size,
            "micro_batch_size": layout.rows,
            "accumulation": workload.usual_passes(layout.workers, limits),
            "heaviest_pass": budget.heaviest._asdict(),
            "lengths_from": "data" if workload.updates else "worst case",
            "idle_share": workload.idle_share(layout.workers, limits),
            "device_gib": _gib(budget.device_bytes),
            "device_available_gib": _gib(on_device),
            "device_parts_gib": _parts(budget.device),
            "host_gib": _gib(budget.host_bytes),
            "host_available_gib": _gib(hardware.host_bytes),
            "host_parts_gib": _parts(budget.host),
            "disk_gib": _gib(disk["checkpoints"] + disk["model"]),
            "disk_parts_gib": _parts(disk),
            "temporary_disk_gib": _gib(estimator.temporary_disk()),
            "steps": steps,
            "seconds_per_update": seconds,
            "seconds": seconds and steps and seconds * steps,
            "bf16_is_faster": hardware.cpu_has_bf16 and layout.precision == "fp32",
            "settings": {k: v for k, v in layout.settings().items() if k != KEYS["accumulation"]},
            "notes": self._notes(),
            "remedies": [] if self.fits else list(remedies(estimator, layout)),
        }

    def _notes(self) -> list[str]:
        hardware, card = self.estimator.hardware, self.estimator.hardware.card
        if card and hardware.is_named and card.capability < OLDEST_CARD_OF_CUDA_13:
            return [needs_older_build(card.name)]
        if self.layout.precision == "bf16" and not (card or hardware.cpu_has_bf16):
            return [
                "This CPU only emulates bf16, which is slow. "
                "Set train.precision=fp32, which a run that has begun can change to."
            ]
        if self.fits and self.layout.offload != "none":
            return list(self._what_trimming_saves())
        return []

    def _what_trimming_saves(self) -> Iterator[str]:
        profile = self.estimator.profile
        for setting, smaller in profile.cost_model.trimmed().items():
            plan = Plan.make(
                replace(self.estimator, profile=ModelProfile(smaller, profile.trainable))
            )
            if plan.fits and plan.layout.offload == "none":
                yield f"With {setting} it would need no offload, and so be faster."

    def _seconds_an_update(self) -> float | None:
        """An estimate, and only for this machine's CPU, whose speed can be measured here."""
        estimator, layout = self.estimator, self.layout
        hardware = estimator.hardware
        if hardware.card or hardware.is_named or hardware.machines > 1:
            return None
        operations = fmean(
            sum(estimator.profile.operations(shape, layout.recompute) for shape in update)
            for update in estimator.workload.passes(layout.workers, layout.pass_limits)
        )
        speed = hardware.operations_a_second or measure_cpu()
        speed *= _BF16_SPEEDUP ** (layout.precision == "bf16" and hardware.cpu_has_bf16)
        return round(operations / (_SHARE_OF_PEAK_SPEED * speed), 2)


def plan_evaluation(
    asked: LayoutSpec, cost_model: CostModel, longest: Shape, hardware: Hardware, must_fit: bool
) -> Layout:
    """For generation alone: on the device if a copy of the model fits there."""
    hardware = replace(hardware, cpu_has_bf16=False)  # a CPU gives stock fp32's words, by default
    precision = choose_precision(asked["precision"], hardware, cost_model.allows_fp16)
    card, size = hardware.card, 4 if precision == "fp32" else 2
    parameters = ModelProfile(cost_model, TrainableSpec()).parameters

    def needs(rows: int, on_host: bool) -> float:
        """Of one worker. On the host, its copy is in bf16."""
        itemsize, shape = 2 if on_host else size, longest._replace(rows=rows)
        generation = cost_model.generation_bytes(shape, itemsize, on_host or not card)
        return _EVALUATION_MARGIN * (itemsize * parameters + generation)

    hosts = either(asked["eval_on_host"], (False, True))
    if not card and precision == "bf16":
        hosts = (True,)
    for on_host, rows in product(hosts, either(asked["eval_rows"], EVAL_ROWS[hardware.device])):
        batches = math.ceil(longest.rows / rows)
        workers = choose_workers(asked["workers"], hardware, batches)
        if card and not on_host:
            fits = needs(rows, on_host) <= card.free_bytes
        else:
            if asked["workers"] == "auto":  # one process makes poor use of many cores
                held = hardware.host_bytes / (needs(rows, on_host) + _PROCESS_BYTES)
                each = int(min(held, hardware.cpus / _CPUS_AN_EVALUATOR))
                most = 1 if card else hardware.trainers or batches  # each would hold a GPU
                workers = max(1, min(max(each, 1) * hardware.machines, batches, most))
            fits = (
                hardware.workers_on_a_machine(workers) * needs(rows, on_host) <= hardware.host_bytes
            )
        if fits:
            break
    if not fits and must_fit:
        raise UserError(
            f"Scoring takes {needs(rows, on_host) / GIB:.1f} GiB a worker, which does not fit "
            f"{hardware.describe()}.\nFree some memory, lower workers or eval.batch_size, or set "
            "train.check_memory=false to try it anyway."
        )
    return Layout(hardware.device, workers, precision, eval_rows=rows, eval_on_host=on_host)


def _gib(size: float) -> float | None:
    return round(size / GIB, 2) if math.isfinite(size) else None


def _parts(parts: Parts) -> dict[str, float | None]:
    return {name: _gib(size) for name, size in parts.items()}
