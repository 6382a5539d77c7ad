"""Attention within each of the windows that lie end to end in a pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from torch.overrides import has_torch_function
from transformers.models.whisper.modeling_whisper import WhisperAttention

from whisper_ray import private
from whisper_ray.tasks.speech.varlen.products import attend_by_products


@dataclass(frozen=True)
class Spans:
    bounds: Tensor
    """Where each window begins, and the last ends. To read them from a card would mean a wait."""
    longest: int
    """That any can be."""

    def places(self, count: int) -> tuple[Tensor, Tensor]:
        """Of each of the `count` positions: its window's number, and its place in that window."""
        bounds = torch.as_tensor(self.bounds)
        every = torch.arange(count, device=bounds.device)
        windows = torch.searchsorted(bounds[1:], every, right=True)
        return windows, every - bounds[windows]

    def split(self, states: Tensor) -> list[Tensor]:
        """As rows of one, with the heads first."""
        parts = states.split(np.diff(self.bounds.tolist()).tolist())
        return [part[None].transpose(1, 2) for part in parts]


@dataclass(frozen=True)
class Within:
    """Stands in for a mask: each window's queries meet that window's keys alone."""

    queries: Spans
    keys: Spans


class VarlenAttention(WhisperAttention):
    """The stock module, which also takes `Within` for its mask."""

    def forward(
        self,
        hidden_states: Tensor,
        key_value_states: Tensor | None = None,
        attention_mask: Any = None,
        **options: Any,
    ) -> Any:
        if not isinstance(attention_mask, Within):
            options["attention_mask"] = attention_mask
            return super().forward(hidden_states, key_value_states, **options)
        other = hidden_states if key_value_states is None else key_value_states
        projected = (self.q_proj(hidden_states), self.k_proj(other), self.v_proj(other))
        query, key, value = (part.view(-1, self.num_heads, self.head_dim) for part in projected)
        dropout = self.dropout * self.training
        mixed = attend(query, key, value, attention_mask, self.is_causal, dropout)
        return self.out_proj(mixed.reshape(hidden_states.shape)), None


def enable_varlen(model: nn.Module) -> None:
    """Its weights, their names and what is saved of it stay as they are."""
    for module in model.modules():
        if type(module) is WhisperAttention:
            module.__class__ = VarlenAttention


def attend(
    query: Tensor, key: Tensor, value: Tensor, within: Within, is_causal: bool, dropout: float
) -> Tensor:
    """Each is (positions, heads, width)."""
    queries, keys = within.queries, within.keys
    if dropout or not query.is_cuda:  # a card's kernel would drop other entries going backwards
        windows = zip(queries.split(query), keys.split(key), keys.split(value), strict=True)
        mixed = [_attend_in_one(*window, is_causal, dropout) for window in windows]
        return torch.cat([window.transpose(1, 2) for window in mixed], dim=1).squeeze(0)
    longest = (min(queries.longest, len(query)), min(keys.longest, len(key)))
    where = (queries.bounds, keys.bounds, *longest)
    if query.dtype == torch.float32 or torch.cuda.get_device_capability() < (8, 0):
        return private.efficient_varlen_attention(query, key, value, *where, is_causal)
    flash: Any = varlen_attn(query, key, value, *where, window_size=(-1, 0 if is_causal else -1))
    return flash


def _attend_in_one(
    query: Tensor, key: Tensor, value: Tensor, is_causal: bool, dropout: float
) -> Tensor:
    # The planner stands in for a card's kernel by overriding torch's function.
    if query.dtype == torch.bfloat16 and not (dropout or has_torch_function([query])):
        return attend_by_products(query, key, value, is_causal)
    return nn.functional.scaled_dot_product_attention(query, key, value, None, dropout, is_causal)
