"""The summed cross-entropy of a pass, without its logits tensor."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

CHUNK_LOGITS = 2**25  # 128 MiB in fp32: 134 of mT5's tokens at a time, or 646 of Whisper's
# In half precision a logit is also held in fp32, twice. A CPU is fastest within its cache.
_SLICE_LOGITS = {"cpu": 2**21, "cuda": CHUNK_LOGITS // 2}


class ChunkedLoss(nn.Module):
    """Shares the output head's weight. ZeRO-3 gathers a weight only for a module that owns it."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight = head.weight

    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor) -> Tensor:
        return summed_loss(hidden, self.weight, scored, labels)


def summed_loss(hidden: Tensor, head: Tensor, scored: Tensor, labels: Tensor) -> Tensor:
    """`scored` are the positions of `labels` among the batch's, so padding meets no head."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else head.dtype
    rows = hidden.flatten(0, 1).index_select(0, scored).to(dtype)
    with torch.autocast(device, enabled=False):
        if dtype != torch.float32:
            return _ByVocabulary.apply(rows, head.to(dtype), labels)
        options = nn.LinearCrossEntropyOptions(
            batch_chunk_size=max(1, CHUNK_LOGITS // len(head)), chunking_method=None
        )
        return nn.functional.linear_cross_entropy(
            rows, head, labels, reduction="sum", options=options
        )


class _ByVocabulary(torch.autograd.Function):
    """For half precision, where torch's takes several times as long.

    That one cuts the tokens, so it must add up the head's gradient in fp32, chunk by chunk. Here
    each slice of that gradient is one product.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, head: Tensor, labels: Tensor) -> Tensor:
        totals, right = [], rows.new_zeros(len(rows), 1, dtype=torch.float32)
        for _, logits, label, is_here in _slices(rows, head, labels):
            totals.append(logits.logsumexp(1, keepdim=True))
            right += logits.gather(1, label) * is_here
        total = torch.stack(totals).logsumexp(0)
        context.save_for_backward(rows, head, labels, total)
        return (total - right).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor | None, None]:
        rows, head, labels, total = context.saved_tensors
        of_rows = torch.zeros_like(rows, dtype=torch.float32)
        of_head = head.new_empty(head.shape) if context.needs_input_grad[1] else None
        for part, logits, label, is_here in _slices(rows, head, labels):
            errors = logits.sub_(total).exp_().scatter_add_(1, label, -is_here)
            errors = errors.mul_(scale).to(rows.dtype)  # fp16's loss scale comes before rounding
            of_rows += errors @ head[part]
            if of_head is not None:
                torch.mm(errors.T, rows, out=of_head[part])
        return of_rows.to(rows.dtype), of_head, None


def _slices(
    rows: Tensor, head: Tensor, labels: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each slice of the vocabulary, its logits, each label's place in it, and whether it is in."""
    width = max(1, _SLICE_LOGITS[rows.device.type] // max(1, len(rows)))
    for start in range(0, len(head), width):
        part, wanted = slice(start, start + width), labels[:, None] - start
        logits = (rows @ head[part].T).float()
        label = wanted.clamp(0, logits.shape[1] - 1)
        yield part, logits, label, (label == wanted).float()
