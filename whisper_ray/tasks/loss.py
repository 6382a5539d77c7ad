"""The summed cross-entropy of a pass, without its logits tensor."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from whisper_ray.tasks.batching import UNSCORED

CHUNK_LOGITS = 2**25  # 128 MiB in fp32: 134 of mT5's tokens at a time, or 646 of Whisper's
# In half precision a logit is also held in fp32, twice. A CPU is fastest within its cache.
_SLICE_LOGITS = {"cpu": 2**19, "cuda": CHUNK_LOGITS // 2}
_ALIGNED = 64  # a card's fast kernels need it, and Whisper has 51,865 entries


class ChunkedLoss(nn.Module):
    """Shares the output head's weight. ZeRO-3 gathers a weight only for a module that owns it."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight = head.weight

    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor) -> Tensor:
        return summed_loss(hidden, self.weight, scored, labels)


def summed_loss(hidden: Tensor, head: Tensor, scored: Tensor, labels: Tensor) -> Tensor:
    """`scored` are the positions of `labels` among the batch's, so padding meets no head."""
    rows = hidden.flatten(0, 1).index_select(0, scored)
    is_taught = torch.is_grad_enabled() and head.requires_grad
    if head.dtype != torch.float32 or not is_taught:
        return _ByVocabulary.apply(rows, head, labels)
    options = nn.LinearCrossEntropyOptions(
        batch_chunk_size=max(1, CHUNK_LOGITS // len(head)), chunking_method=None
    )
    return nn.functional.linear_cross_entropy(
        rows, head, labels, reduction="sum", ignore_index=UNSCORED, options=options
    )


class _ByVocabulary(torch.autograd.Function):
    """Goes through the vocabulary in slices, as flash attention goes through its keys.

    torch's own loss cuts the tokens, so it must add up the head's gradient in fp32, chunk by chunk,
    which in half precision takes several times as long. Here each slice of that gradient is one
    product, and a frozen head's logits are computed once.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, head: Tensor, labels: Tensor) -> Tensor:
        peak = rows.new_full((len(rows), 1), -torch.inf, dtype=torch.float32)
        right, wrong = torch.zeros_like(peak), torch.zeros_like(peak)  # a logit, and summed odds
        pull = torch.zeros_like(rows, dtype=torch.float32)  # of the wrong entries, by their odds
        for part, logits, label, is_here in _slices(rows, head, labels):
            before, peak = peak, peak.maximum(logits.amax(1, keepdim=True))
            right += logits.gather(1, label) * is_here
            odds, shrink = logits.sub_(peak).exp_(), (before - peak).exp_()
            # Rounded beside the right entry's, a small error would be lost.
            odds.scatter_(1, label, odds.gather(1, label) * ~is_here)
            wrong.mul_(shrink).add_(odds.sum(1, keepdim=True))
            if context.needs_input_grad[0]:
                pull.mul_(shrink).add_(odds.to(rows.dtype) @ head[part])
        total, counts = wrong + (right - peak).exp(), (labels != UNSCORED)[:, None]
        of_rows = (pull - wrong * head[labels.clamp(min=0)]) / total * counts
        log_total = peak + total.log()
        context.save_for_backward(rows, head, labels, log_total, of_rows)
        return ((log_total - right) * counts).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor | None, None]:
        rows, head, labels, log_total, of_rows = context.saved_tensors
        of_head = head.new_empty(head.shape) if context.needs_input_grad[1] else None
        if of_head is not None:
            weights = scale * (labels != UNSCORED)[:, None]  # fp16's scale comes before rounding
            for part, logits, label, is_here in _slices(rows, head, labels):
                errors = logits.sub_(log_total).exp_().scatter_add_(1, label, -is_here.float())
                torch.mm(errors.mul_(weights).to(rows.dtype).T, rows, out=of_head[part])
        return (of_rows * scale).to(rows.dtype), of_head, None


def _slices(
    rows: Tensor, head: Tensor, labels: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each slice of the vocabulary, its logits, each label's place in it, and whether it is in."""
    width = max(1, _SLICE_LOGITS[rows.device.type] // max(1, len(rows)) // _ALIGNED) * _ALIGNED
    aligned = len(head) - len(head) % _ALIGNED
    for start, end in pairwise(sorted({*range(0, aligned, width), aligned, len(head)})):
        logits, wanted = (rows @ head[start:end].T).float(), labels[:, None] - start
        label = wanted.clamp(0, end - start - 1)
        yield slice(start, end), logits, label, label == wanted
