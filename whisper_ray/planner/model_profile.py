"""Counts a model's parameters and activations by running its real code on tensors with no storage.

Layers of one stack are alike, so two of each are built, and the second stands for all the rest.
Frozen layers have one more to stand for them.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import GradientCheckpointingLayer

from whisper_ray import private
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.base import CostModel, Shape
from whisper_ray.tasks.loss import CHUNK_LOGITS
from whisper_ray.tasks.specs import PROJECTED_DIRECTIONS, TrainableSpec

_DEPTH = 2
_BACKWARD_TEMPORARIES = 2  # an operation's two gradients, each as large as what it saved


class Arithmetic(NamedTuple):
    """How a pass computes: the bytes of each number, and with whose attention kernels."""

    itemsize: int
    on_gpu: bool


@dataclass
class _Trace:
    saved: Counter[int | None] = field(default_factory=Counter)  # by the layer's number
    inputs: Counter[int | None] = field(default_factory=Counter)
    largest: int = 0


@lru_cache(maxsize=16)
def _traces_of(*definition: object) -> dict[tuple[Shape, Arithmetic], _Trace]:
    """Shared by the plans of one model, as in a sweep. Tracing is nearly all of a plan's time."""
    return {}


class ModelProfile:
    def __init__(self, cost_model: CostModel, trainable: TrainableSpec) -> None:
        self.cost_model, self.trainable = cost_model, trainable
        encoders, decoders = cost_model.depths
        frozen = trainable.frozen_layers(encoders)
        shallow = (min(_DEPTH + bool(frozen), encoders), min(_DEPTH, decoders))
        with torch.device("meta"):
            self._objective: Any = cost_model.build(shallow)
            adapt(self._objective.model, replace(trainable, frozen_share=bool(frozen) / shallow[0]))
        model: Any = self._objective.model
        self._objective.loss = _NoLoss()  # `logit_bytes` counts the real one
        learning = tuple(p.requires_grad for p in model.parameters())
        self._traces = _traces_of(repr(model), model.config.to_json_string(), learning)
        self._copies: dict[nn.Module, int] = {}
        stacks = (model.get_encoder(), model.get_decoder())
        for stack, depth, first in zip(stacks, cost_model.depths, (frozen or 1, 1), strict=True):
            layers = [m for m in stack.modules() if isinstance(m, GradientCheckpointingLayer)]
            counts = [first, 1][: len(layers) - 1]
            self._copies |= dict(zip(layers, [*counts, depth - sum(counts)], strict=True))

        head = model.get_output_embeddings().weight
        self.parameters = self._count(model, lambda _: True)
        self.trained = self._count(model, lambda p: p.requires_grad)
        self.largest = max(p.numel() for p in model.parameters())
        self.largest_trained = max(p.numel() for p in model.parameters() if p.requires_grad)
        self._vocabulary, self._width = head.shape
        self._trains_head = head.requires_grad
        self._stack_sizes = [self._count(s, lambda p: len(p) != len(head)) for s in stacks]
        learns = any(p.requires_grad for p in stacks[0].parameters())
        self._encoder_learns = learns * (1 - frozen / encoders)
        self.projected = trainable.projects * sum(
            copies * PROJECTED_DIRECTIONS * weight.shape[-1]
            for layer, copies in self._copies.items()
            for weight in layer.parameters()
            if weight.requires_grad
        )
        """The most numbers in the bases by which gradients are projected."""

    def _count(self, module: nn.Module, wanted: Callable[[Tensor], bool]) -> int:
        copies = {p: n for layer, n in self._copies.items() for p in layer.parameters()}
        return sum(p.numel() * copies.get(p, 1) for p in module.parameters() if wanted(p))

    def activation_bytes(self, shape: Shape, arithmetic: Arithmetic, recompute: bool) -> int:
        """What a pass holds at its peak. That is linear in its rows."""
        one, two = (
            self._peak(self._trace(shape._replace(rows=rows), arithmetic), recompute)
            for rows in (1, 2)
        )
        return one + (two - one) * (shape.rows - 1)

    def _peak(self, trace: _Trace, recompute: bool) -> int:
        kept = trace.inputs if recompute else trace.saved
        total = sum(kept[layer] * n for layer, n in enumerate(self._copies.values()))
        recomputed = max(trace.saved[layer] for layer in range(len(self._copies))) * recompute
        return total + trace.saved[None] + recomputed + _BACKWARD_TEMPORARIES * trace.largest

    def logit_bytes(self, shape: Shape, itemsize: int) -> int:
        """A chunk of logits, and the gradients of the head and the embedding on their way."""
        chunk = min(CHUNK_LOGITS, shape.rows * shape.target * self._vocabulary)
        return 4 * chunk + 2 * self._trains_head * itemsize * self._vocabulary * self._width

    def operations(self, shape: Shape, recompute: bool) -> float:
        """Floating-point operations of a pass, forward and backward."""
        (rows, source, target), width = shape, self.cost_model.attention_width
        (encoder, decoder), (encoders, decoders) = self._stack_sizes, self.cost_model.depths
        crossing = 2 * decoders * width * self._width  # these weights meet the source
        reading = 2 * encoder * source + 4 * encoders * width * source**2
        writing = 2 * (decoder - crossing + self._vocabulary * self._width) * target
        writing += 2 * crossing * source + 4 * decoders * width * target * (source + target)
        backward = (2 if self.trained > self.parameters / 10 else 1.3) + recompute
        spared = 2 * self._vocabulary * self._width * target * (not self._trains_head)
        learning = backward * (reading * self._encoder_learns + writing) - spared
        return rows * (reading + writing + learning)

    def _trace(self, shape: Shape, arithmetic: Arithmetic) -> _Trace:
        if (shape, arithmetic) not in self._traces:
            with private.tensors_without_storage():
                self._traces[shape, arithmetic] = self._run(shape, arithmetic)
        return self._traces[shape, arithmetic]

    def _run(self, shape: Shape, arithmetic: Arithmetic) -> _Trace:
        dtype = torch.float32 if arithmetic.itemsize == 4 else torch.bfloat16
        weights = {
            name: torch.empty(p.shape, dtype=dtype, requires_grad=p.requires_grad)
            for name, p in self._objective.named_parameters()
        }
        inputs = {  # bounds decide shapes, so their values are kept
            name: array
            if name.endswith("_bounds")
            else torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
            for name, array in self.cost_model.blank(shape).inputs.items()
        }
        trace, layers = _Trace(), list(self._copies)
        inside: list[int | None] = [None]
        seen = {id(storage := w.untyped_storage()): storage for w in weights.values()}

        def save(tensor: Tensor) -> None:
            storage = tensor.untyped_storage()
            if id(storage) not in seen:
                seen[id(storage)] = storage
                trace.saved[inside[-1]] += storage.nbytes()
                trace.largest = max(trace.largest, storage.nbytes())

        def enter(layer: Any, arguments: tuple[Tensor, ...]) -> None:
            inside.append(number := layers.index(layer))
            trace.inputs[number] = arguments[0].numel() * arguments[0].element_size()

        hooks = [layer.register_forward_pre_hook(enter) for layer in layers]
        hooks += [layer.register_forward_hook(lambda *_: inside.append(None)) for layer in layers]
        kernels = _CardAttention() if arithmetic.on_gpu else nullcontext()
        counting = torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor)
        with torch.enable_grad(), counting, kernels:
            torch.func.functional_call(self._objective.train(), weights, kwargs=inputs)
        for hook in hooks:
            hook.remove()
        return trace


class _CardAttention(TorchFunctionMode):
    """Given a bias that learns, or dropout, a CPU keeps every probability. A card keeps none."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is not nn.functional.scaled_dot_product_attention:
            return function(*args, **kwargs)
        return _KeepsInputs.apply(*args[:3], kwargs.get("attn_mask"))


class _KeepsInputs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, *others: Tensor) -> Tensor:
        mixed = torch.empty_like(query)
        context.save_for_backward(query, *others, mixed)
        return mixed


class _NoLoss(nn.Module):
    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor) -> Tensor:
        return hidden.square().sum()  # it saves what the real one does
