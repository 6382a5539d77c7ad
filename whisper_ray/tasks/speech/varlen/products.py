"""A window's attention on a CPU in bf16, as plain products, which torch sends to oneDNN.

torch's fused kernel calls MKL, and on AMD's CPUs it takes longer in bf16 than in fp32.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_SCORES_AT_ONCE = 2**21  # so that they stay in the cache


def attend_by_products(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    """Each is (1, heads, positions, width)."""
    parts = (part[0].contiguous() for part in (query * query.shape[3] ** -0.5, key, value))
    return _Attention.apply(*parts, is_causal)[None]


class _Attention(torch.autograd.Function):
    """As the fused kernel does, it keeps no probabilities, and makes them again going backwards."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
        context.save_for_backward(query, key, value)
        context.is_causal, mixed = is_causal, torch.empty_like(query)
        for heads, scores in _scores(query, key, is_causal):
            torch.bmm(scores.softmax(2), value[heads], out=mixed[heads])
        return mixed

    @staticmethod
    def backward(context: Any, of_mixed: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (query, key, value), of_mixed = context.saved_tensors, of_mixed.contiguous()
        of_query, of_key, of_value = map(torch.empty_like, (query, key, value))
        for heads, scores in _scores(query, key, context.is_causal):
            with torch.enable_grad():
                weights = scores.requires_grad_().softmax(2)
            (of_scores,) = torch.autograd.grad(weights, scores, of_mixed[heads] @ value[heads].mT)
            torch.bmm(of_scores, key[heads], out=of_query[heads])
            torch.bmm(of_scores.mT, query[heads], out=of_key[heads])
            torch.bmm(weights.mT, of_mixed[heads], out=of_value[heads])
        return of_query, of_key, of_value, None


def _scores(query: Tensor, key: Tensor, is_causal: bool) -> Iterator[tuple[slice, Tensor]]:
    """Of a few heads at a time."""
    shape = (query.shape[1], key.shape[1])
    count = max(1, _SCORES_AT_ONCE // (shape[0] * shape[1]))
    later = query.new_full(shape, -torch.inf).triu_(1) if is_causal else None
    for first in range(0, len(query), count):
        heads = slice(first, first + count)
        scores = query[heads] @ key[heads].mT
        yield heads, scores if later is None else scores.add_(later)
