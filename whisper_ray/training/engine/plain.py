"""Stage 0, where nothing is sharded. Plain torch starts sooner, and its passes can be replayed."""

from collections.abc import Iterator, Mapping
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

from whisper_ray.tasks.base import Update
from whisper_ray.training.distributed import DTYPES, DistributedContext
from whisper_ray.training.engine import adam
from whisper_ray.training.engine.base import Engine, EngineSpec
from whisper_ray.training.engine.graphs import Graphed


class PlainEngine(Engine):
    def __init__(self, objective: nn.Module, spec: EngineSpec, context: DistributedContext) -> None:
        super().__init__(objective, spec, context)
        self._objective, dtype = objective.train(), DTYPES[spec.layout.precision]
        self._is_half = dtype != torch.float32
        self._masters: dict[nn.Parameter, nn.Parameter] = {}
        for parameter in self.model.parameters():
            mapped, parameter.data = parameter.data, context.copy_in(parameter.data, dtype)
            if parameter.requires_grad:
                self._masters[parameter] = (
                    nn.Parameter(context.copy_in(mapped, torch.float32))
                    if self._is_half
                    else parameter
                )
        # One buffer, so that one call clears the gradients, and one sums them over the ranks.
        masters = list(self._masters.values())
        sizes = [master.numel() for master in masters]
        self._gradients = torch.zeros(sum(sizes), device=context.device)
        for master, part in zip(masters, self._gradients.split(sizes), strict=True):
            master.grad = part.view_as(master)
        groups = adam.parameter_groups(masters, spec.optimizer.weight_decay, self._scales)
        self._adam = torch.optim.AdamW(groups, fused=True)
        self._scaler = torch.amp.GradScaler(context.device.type, enabled=self._is_scaled)
        self._pass = Graphed(self._accumulate) if spec.layout.graphs else self._accumulate

    def _backward(self, update: Update, weight: float) -> Iterator[Tensor]:
        for number, batch in enumerate(self._context.on_device(update.passes)):
            self._seed_dropout(update.step, number)
            own = torch.full((), weight * bool(batch.tokens), device=self._context.device)
            loss = self._pass(batch.inputs | {"weight": self._scaler.scale(own)})
            yield loss * bool(batch.tokens)

    def _accumulate(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The weight is among the inputs, so that a graph can be replayed with another."""
        loss = self._objective(**{name: x for name, x in inputs.items() if name != "weight"})
        if not self._is_half:
            loss.backward(inputs["weight"])
            return loss.detach()
        gradients = torch.autograd.grad(loss, list(self._masters), inputs["weight"])
        for master, gradient in zip(self._masters.values(), gradients, strict=True):
            cast(Tensor, master.grad).add_(gradient)
        return loss.detach()

    def _step(self, learning_rate: float) -> None:
        if self._context.size > 1:
            dist.all_reduce(self._gradients)
        self._scaler.unscale_(self._adam)
        if limit := self._spec.optimizer.max_grad_norm:
            nn.utils.clip_grad_norm_(self._masters.values(), limit, foreach=True)
        adam.set_rate(self._adam.param_groups, learning_rate)
        self._scaler.step(self._adam)
        self._scaler.update()
        self._gradients.zero_()
        for parameter, master in self._masters.items() if self._is_half else ():
            parameter.data.copy_(master.data)

    def _get(self, parameter: nn.Parameter, moment: str | None = None) -> Tensor:
        master = self._masters[parameter]
        return self._adam.state[master][moment] if moment else master

    def _set(self, parameter: nn.Parameter, whole: Tensor, moment: str | None = None) -> None:
        self._get(parameter, moment).data.copy_(whole)
        if not moment:
            parameter.data.copy_(whole)

    def _stop(self) -> None:
        self.model.zero_grad()  # whoever still holds the model must not hold the buffer
