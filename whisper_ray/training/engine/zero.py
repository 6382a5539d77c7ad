"""ZeRO's stages 1 to 3, through DeepSpeed."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from whisper_ray import private
from whisper_ray.tasks.base import Update
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DTYPES, DistributedContext
from whisper_ray.training.engine import adam
from whisper_ray.training.engine.base import Engine, EngineSpec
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


class ZeroEngine(Engine):
    def __init__(
        self,
        objective: nn.Module,
        spec: EngineSpec,
        context: DistributedContext,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(objective, spec, context)
        self._deepspeed = deepspeed = import_deepspeed()
        deepspeed.init_distributed(torch.distributed.get_backend())
        layout, optimizer, dtype = spec.layout, spec.optimizer, DTYPES[spec.layout.precision]
        mapped = {name: p.data for name, p in self.model.named_parameters()}
        settings = deepspeed_config(layout, optimizer.max_grad_norm)
        groups = adam.parameter_groups(self._trained.values(), optimizer.weight_decay, self._scales)
        for name, parameter in self.model.named_parameters():  # singly: the whole may not fit
            parameter.data = context.copy_in(mapped[name], dtype)
            if self.shards_weights:
                alone = nn.ParameterList([parameter])
                deepspeed.zero.Init(alone, config_dict_or_path=settings, dtype=dtype)
        compiles = layout.offload != "none" and optimizer.compile_adam
        self._adam = adam.create_adam(groups, compiles, warn)
        self._engine, *_ = deepspeed.initialize(
            model=objective.train(), optimizer=self._adam, config=settings
        )
        self._scaler = self._engine.optimizer.loss_scaler
        release_freed_memory()
        if not self.shards_weights:
            adam.create_state(self._adam)
        if dtype != torch.float32:  # DeepSpeed made its masters from the rounded weights
            for name, parameter in self._trained.items():
                self._set_shard(parameter, mapped[name], None)

    def _backward(self, update: Update, weight: float) -> Iterator[Tensor]:
        context = self._context
        (count,) = context.most(len(update.passes))  # every pass is a collective
        passes = update.passes + [self._spec.idle] * (int(count) - len(update.passes))
        for number, batch in enumerate(context.on_device(passes)):
            self._seed_dropout(update.step, number)
            loss = self._engine(**batch.inputs) * bool(batch.tokens)
            self._engine.backward(loss * (weight * context.size))  # DeepSpeed averages over ranks
            yield loss.detach()

    def _step(self, learning_rate: float) -> None:
        adam.set_rate(self._engine.optimizer.param_groups, learning_rate)
        self._engine.step()

    def _get(self, parameter: nn.Parameter, moment: str | None = None) -> Any:
        if moment:
            return self._deepspeed.utils.safe_get_full_optimizer_state(parameter, moment)
        return self._deepspeed.utils.safe_get_full_fp32_param(parameter)

    def _set(self, parameter: nn.Parameter, whole: Tensor, moment: str | None = None) -> None:
        if not moment:
            gathered = self._deepspeed.zero.GatheredParameters
            with gathered([parameter], modifier_rank=0, enabled=self.shards_weights):
                parameter.data.copy_(whole)
        self._set_shard(parameter, whole, moment)

    def _set_shard(self, parameter: nn.Parameter, whole: Tensor, moment: str | None) -> None:
        value, context, utils = whole.flatten(), self._context, self._deepspeed.utils
        set_master, set_moment = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if self.shards_weights:  # its "full" setters fail on a size that the ranks do not divide
            padded = nn.functional.pad(value, (0, -len(value) % context.size))
            value = padded.view(context.size, -1)[context.rank]
            set_master = utils.safe_set_local_fp32_param
            set_moment = utils.safe_set_local_optimizer_state
        if moment:
            set_moment(parameter, value, moment)
        else:
            set_master(parameter, value)

    def _stop(self) -> None:
        self._engine.destroy()
