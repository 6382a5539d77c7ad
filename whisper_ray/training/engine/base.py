"""What every engine does alike: it weighs an update's passes, and gives and takes its state."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whisper_ray.checkpoints.tensor_file import Read
from whisper_ray.job.jobs import OptimizerSpec
from whisper_ray.planner.layout import Layout
from whisper_ray.tasks.base import Batch, Measured, Update
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import adam
from whisper_ray.training.engine.loss_scale import read_scaler, restore_scaler


class EngineSpec(NamedTuple):
    layout: Layout
    optimizer: OptimizerSpec
    seed: int
    idle: Batch
    """A tiny pass of no weight."""
    measured: Measured = Measured()


class Outcome(NamedTuple):
    """Of one update, over all ranks."""

    loss: float
    tokens: int
    examples: int


class Engine(ABC):
    """In half precision, passes use rounded weights, and Adam moves their fp32 masters."""

    _adam: torch.optim.Optimizer
    _scaler: Any

    def __init__(self, objective: Any, spec: EngineSpec, context: DistributedContext) -> None:
        self.model: Any = objective.model
        self._spec, self._context = spec, context
        self.shards_weights = spec.layout.stage == 3
        self._is_scaled = spec.layout.precision == "fp16"
        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._shapes = {name: p.shape for name, p in self._trained.items()}
        self._scales = [spec.measured.rates.get(name, 1.0) for name in self._trained]
        if spec.optimizer.relative_rates:  # of the base model's weights, so a resume has the same
            embedding = self.model.get_input_embeddings().weight
            relative = adam.relative_scales(list(self._trained.values()), embedding)
            self._scales = np.multiply(self._scales, relative).tolist()
        if spec.layout.recompute:
            self.model.activation_checkpointing_enable({"use_reentrant": False})
            if self.model.main_input_name == "input_ids":
                self.model.disable_input_require_grads()  # it would run a frozen encoder backwards

    def dry_run(self, heaviest: Batch | None) -> None:
        """Two updates that change nothing: one makes Adam's state, one takes the most memory."""
        counters = self.counters()
        self.apply(Update(0, [self._spec.idle]), learning_rate=0.0)
        if heaviest:
            self.apply(Update(0, [self._spec.idle, heaviest]), learning_rate=0.0)
        self._set_counters(counters)

    def apply(self, update: Update, learning_rate: float) -> Outcome:
        """Every pass, weighted by its tokens over the whole update, then one optimizer step."""
        tokens, examples = self._context.sum(
            sum(batch.tokens for batch in update.passes),
            sum(batch.examples for batch in update.passes),
        )
        total = torch.zeros((), device=self._context.device)
        for loss in self._backward(update, 1 / max(tokens, 1)):
            total += loss
        self._step(learning_rate)
        (summed,) = self._context.sum(total.item())  # the one wait for a card
        return Outcome(summed / max(tokens, 1), int(tokens), int(examples))

    @abstractmethod
    def _backward(self, update: Update, weight: float) -> Iterator[Tensor]:
        """Adds each pass's weighted gradients to the update's, and gives its summed loss."""

    @abstractmethod
    def _step(self, learning_rate: float) -> None: ...

    def _seed_dropout(self, step: int, number: int) -> None:
        sequence = np.random.SeedSequence([self._spec.seed, step, self._context.rank, number])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    @abstractmethod
    def _get(self, parameter: nn.Parameter, moment: str | None = None) -> Tensor:
        """One of a parameter's moments, or else its fp32 master, whole."""

    @abstractmethod
    def _set(self, parameter: nn.Parameter, whole: Tensor, moment: str | None = None) -> None:
        """The reverse. A master also sets the weight that passes use."""

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Each trained weight in turn, whole and in fp32. Every rank must run this to its end."""
        return ((name, self._get(p).detach()) for name, p in self._trained.items())

    def state_sizes(self) -> dict[str, int]:
        """The elements of each tensor that `state` gives, in its order."""
        kinds = ("weight", *adam.MOMENTS)
        return {f"{k}/{name}": shape.numel() for k in kinds for name, shape in self._shapes.items()}

    def state(self) -> Iterator[Tensor]:
        """As `weights`, and then Adam's moments."""
        for moment, parameter in product((None, *adam.MOMENTS), self._trained.values()):
            yield self._get(parameter, moment).detach()

    def counters(self) -> dict[str, float]:
        """In fp16 an update that overflows is skipped, so Adam counts its own steps."""
        scale = read_scaler(self._scaler) if self._is_scaled else {}
        steps = {"optimizer_steps": adam.count_steps(self._adam)}
        return {**self._spec.measured.counters, **steps, **scale}

    def restore(self, read: Read, counters: dict[str, float]) -> None:
        """After `dry_run`. It reads each tensor once, in the order of `state`."""
        for moment, (name, parameter) in product((None, *adam.MOMENTS), self._trained.items()):
            whole = read(f"{moment or 'weight'}/{name}").view(self._shapes[name])
            self._set(parameter, whole, moment)
        self._set_counters(counters)

    def _set_counters(self, counters: dict[str, float]) -> None:
        adam.set_steps(self._adam, counters["optimizer_steps"])
        if self._is_scaled:
            restore_scaler(self._scaler, counters)

    @property
    def loss_scale(self) -> float | None:
        return read_scaler(self._scaler)["loss_scale"] if self._is_scaled else None

    def close(self) -> None:
        """Frees all that it holds. It can be called again."""
        if not vars(self):
            return
        on_gpu = self._context.device.type == "cuda"
        self._stop()
        vars(self).clear()
        gc.collect()
        if on_gpu:  # for the next job of this worker
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        release_freed_memory()

    @abstractmethod
    def _stop(self) -> None: ...
