"""The order in which Whisper may write timestamps: one before each segment, and one after it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from whisper_ray.tasks.speech.vocabulary import Vocabulary


class TimestampRules:
    """OpenAI's. Those of transformers would take a token that was added for a timestamp."""

    def __init__(self, vocabulary: Vocabulary, size: int, device: torch.device) -> None:
        self._vocabulary, self._tokens = vocabulary, torch.arange(size, device=device)
        is_added = torch.isin(self._tokens, self._tokens.new_tensor(vocabulary.added))
        self._is_text = (self._tokens < vocabulary.end) | is_added
        self._is_timestamp = (self._tokens > vocabulary.no_timestamps) & ~is_added
        self._is_end = self._tokens == vocabulary.end

    def apply(self, logits: Tensor, rows: Sequence[list[int]], latest_first: Sequence[int]) -> None:
        """In place. `rows` are what each has written, and its first timestamp has a limit."""
        allowed = [self._allowed(*row) for row in zip(rows, latest_first, strict=True)]
        has_text, low, high = self._tokens.new_tensor(allowed).T[..., None]
        timestamps = self._is_timestamp & (low <= self._tokens) & (self._tokens <= high)
        may_end = self._tokens.new_tensor([len(row) for row in rows])[:, None] > 0
        others = (self._is_text & has_text.bool()) | (self._is_end & may_end)
        logits.masked_fill_(~(timestamps | others), -torch.inf)
        # A boundary's probability is spread over many timestamps, so they count together.
        timed = logits[:, self._is_timestamp].logsumexp(1)
        is_boundary = timed > logits.masked_fill(self._is_timestamp, -torch.inf).amax(1)
        logits.masked_fill_(is_boundary[:, None] & ~self._is_timestamp, -torch.inf)

    def _allowed(self, row: list[int], latest_first: int) -> tuple[bool, int, int]:
        """Whether text may come next, and the first and the last timestamp that may."""
        is_timestamp, size = self._vocabulary.is_timestamp, len(self._tokens)
        if not row:
            return False, 0, latest_first
        if not is_timestamp(row[-1]):
            return True, next(filter(is_timestamp, reversed(row)), 0) + 1, size
        has_opened = len(row) < 2 or is_timestamp(row[-2])
        return (True, size, size) if has_opened else (False, row[-1], size)
