"""Applies updates through DeepSpeed. No other package knows it."""

import gc
import sys
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray import private
from whisper_ray.checkpoints.tensor_file import Read
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.tasks.base import Batch, Update
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DTYPES, DistributedContext
from whisper_ray.training.engine import adam
from whisper_ray.training.engine.loss_scale import read_scaler, restore_scaler
from whisper_ray.training.engine.settings import deepspeed_config


def import_deepspeed() -> Any:
    """Without MLflow, which it would take a second to import for an autotuner that we never run."""
    is_hidden = sys.modules.setdefault("mlflow", cast(Any, None)) is None
    try:
        import deepspeed
    finally:
        if is_hidden:
            del sys.modules["mlflow"]
    private.skip_shared_memory_build(deepspeed)
    return deepspeed


class Outcome(NamedTuple):
    """Of one update, over all ranks."""

    loss: float
    tokens: int
    examples: int


class Engine:
    def __init__(
        self,
        objective: Callable[[PreTrainedModel], torch.nn.Module],
        model: PreTrainedModel,
        job: TrainingJob,
        context: DistributedContext,
        warn: Callable[[str], None],
        measured: dict[str, float],
    ) -> None:
        """Takes over a mapped model. What was `measured` of it is kept among the counters."""
        deepspeed = import_deepspeed()
        deepspeed.init_distributed(torch.distributed.get_backend())
        self.model, layout, optimizer = model, job.layout, job.optimizer
        self._context, self._seed = context, job.training.schedule.seed
        self._measured = measured
        self._stage, self._precision = layout.stage, layout.precision
        self.shards_weights = self._stage == 3
        self._trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._shapes = {name: p.shape for name, p in self._trained.items()}
        if layout.recompute:
            model.activation_checkpointing_enable({"use_reentrant": False})
            if model.main_input_name == "input_ids":
                model.disable_input_require_grads()  # it would run a frozen encoder backwards

        mapped = {name: p.data for name, p in model.named_parameters()}
        settings = deepspeed_config(layout, optimizer.max_grad_norm)
        groups = adam.parameter_groups(self._trained.values(), optimizer.weight_decay)
        dtype = DTYPES[self._precision if self._stage else "fp32"]
        for name, parameter in model.named_parameters():  # one at a time: the whole may not fit
            parameter.data = context.copy_in(mapped[name], dtype)
            if self.shards_weights:
                alone = torch.nn.ParameterList([parameter])
                deepspeed.zero.Init(alone, config_dict_or_path=settings, dtype=dtype)
        self._adam = adam.create_adam(
            groups, layout.offload != "none" and optimizer.compile_adam, warn
        )
        self._engine, *_ = deepspeed.initialize(
            model=objective(model).train(), optimizer=self._adam, config=settings
        )
        release_freed_memory()
        if (
            self._stage == 0 and context.size == 1
        ):  # or it copies every gradient, to sum it with none
            self._engine.enable_backward_allreduce = False
        if self._stage in (1, 2):
            adam.create_state(self._adam)
        if dtype != torch.float32:  # DeepSpeed made its masters from the rounded weights
            for name, parameter in self._trained.items():
                self._set(parameter, mapped[name])

    def dry_run(self, idle: Batch, heaviest: Batch | None) -> None:
        """Two updates that change nothing: one makes Adam's state, one takes the most memory."""
        counters = self.counters()
        self.apply(Update(0, [idle]), learning_rate=0.0)
        if heaviest:
            self.apply(Update(0, [idle, heaviest]), learning_rate=0.0)
        self._set_counters(counters)

    def apply(self, update: Update, learning_rate: float) -> Outcome:
        """Every pass, weighted by its tokens over the whole update, then one optimizer step."""
        context = self._context
        tokens, examples = context.sum(
            sum(batch.tokens for batch in update.passes),
            sum(batch.examples for batch in update.passes),
        )
        weight = context.size / max(tokens, 1)  # DeepSpeed averages over ranks
        total = torch.zeros((), device=context.device)
        for number, batch in enumerate(context.on_device(update.passes)):
            self._seed_dropout(update.step, number)
            loss = self._engine(**batch.inputs) * bool(batch.tokens)
            self._engine.backward(loss * weight)
            total += loss.detach()
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        (summed,) = context.sum(total.item())
        return Outcome(summed / max(tokens, 1), int(tokens), int(examples))

    def _seed_dropout(self, step: int, number: int) -> None:
        sequence = np.random.SeedSequence([self._seed, step, self._context.rank, number])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Each trained weight in turn, whole and in fp32. Every rank must run this to its end."""
        from deepspeed.utils import safe_get_full_fp32_param

        for name, parameter in self._trained.items():
            whole = safe_get_full_fp32_param(parameter) if self._stage else parameter
            yield name, whole.detach()

    def state_sizes(self) -> dict[str, int]:
        """The elements of each tensor that `state` gives, in its order."""
        kinds = ("weight", *adam.MOMENTS)
        return {f"{k}/{name}": shape.numel() for k in kinds for name, shape in self._shapes.items()}

    def state(self) -> Iterator[Tensor]:
        """As `weights`, and then Adam's moments."""
        from deepspeed.utils import safe_get_full_optimizer_state

        yield from (weight for _, weight in self.weights())
        for moment, parameter in product(adam.MOMENTS, self._trained.values()):
            if self._stage:
                yield safe_get_full_optimizer_state(parameter, moment)
            else:
                yield self._adam.state[parameter][moment]

    def counters(self) -> dict[str, float]:
        """In fp16 an update that overflows is skipped, so Adam counts its own steps."""
        scale = read_scaler(self._scaler) if self._precision == "fp16" else {}
        return self._measured | {"optimizer_steps": adam.count_steps(self._adam)} | scale

    def restore(self, read: Read, counters: dict[str, float]) -> None:
        """After `dry_run`. It reads each tensor once, in the order of `state`."""
        for name, parameter in self._trained.items():
            self._set_weight(parameter, read(f"weight/{name}").view(self._shapes[name]))
        for moment, (name, parameter) in product(adam.MOMENTS, self._trained.items()):
            self._set(parameter, read(f"{moment}/{name}"), moment)
        self._set_counters(counters)

    def _set_weight(self, parameter: Any, whole: Tensor) -> None:
        from deepspeed import zero

        with zero.GatheredParameters([parameter], modifier_rank=0, enabled=self.shards_weights):
            parameter.data.copy_(whole)
        if self._stage:
            self._set(parameter, whole)

    def _set_counters(self, counters: dict[str, float]) -> None:
        adam.set_steps(self._adam, counters["optimizer_steps"])
        if self._precision == "fp16":
            restore_scaler(self._scaler, counters)

    def _set(self, parameter: Any, whole: Tensor, moment: str | None = None) -> None:
        """Sets one of a parameter's moments, or else its fp32 master."""
        from deepspeed import utils

        value, context = whole.flatten(), self._context
        if self._stage == 3:  # its "full" setters fail on a size that the ranks do not divide
            padded = torch.nn.functional.pad(value, (0, -len(value) % context.size))
            value = padded.view(context.size, -1)[context.rank]
            set_master, set_moment = (
                utils.safe_set_local_fp32_param,
                utils.safe_set_local_optimizer_state,
            )
        else:
            set_master, set_moment = (
                utils.safe_set_full_fp32_param,
                utils.safe_set_full_optimizer_state,
            )
        if moment is None:
            set_master(parameter, value)
        elif self._stage:
            set_moment(parameter, value, moment)
        else:
            self._adam.state[parameter][moment].copy_(value.view_as(parameter))

    @property
    def loss_scale(self) -> float | None:
        return read_scaler(self._scaler)["loss_scale"] if self._precision == "fp16" else None

    @property
    def _scaler(self) -> Any:
        if self._stage:
            return self._engine.optimizer.loss_scaler
        return self._engine.torch_autocast_z0_gradscaler

    def close(self) -> None:
        if not hasattr(self, "model"):
            return
        self._engine.destroy()
        del self._engine, self._adam, self._trained, self.model
        gc.collect()
        if self._context.device.type == "cuda":  # for the next job of this worker
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        release_freed_memory()
