"""Every use of a library's private names, each with its reason and a test. Ray's have a file."""

from contextlib import AbstractContextManager
from typing import Any


def skip_shared_memory_build(deepspeed: Any) -> None:
    """On a CPU, DeepSpeed compiles an inference-only op for over a minute. It has no switch.

    Nothing else reads this table, and filling it would run the compiler for each op.
    """
    deepspeed.ops.__compatible_ops__ = {}


def tensors_without_storage() -> AbstractContextManager[Any]:
    """Unlike the public meta device, these take the kernels that a real CPU tensor would."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode()


def efficient_varlen_attention(
    query: Any,
    key: Any,
    value: Any,
    query_bounds: Any,
    key_bounds: Any,
    longest_query: int,
    longest_key: int,
    is_causal: bool,
) -> Any:
    """The public `varlen_attn` takes neither fp32 nor a card before Ampere."""
    import torch

    rows = (query[None], key[None], value[None])
    where = (query_bounds, key_bounds, longest_query, longest_key)
    mixed, *_ = torch.ops.aten._efficient_attention_forward(
        *rows, None, *where, 0.0, int(is_causal), True
    )
    return mixed.squeeze(0)


def sacrebleu_statistics(metric: Any, references: Any, hypotheses: Any) -> tuple[Any, Any]:
    """Each row's counts, and the score of their sums. No public call gives the counts."""
    import numpy as np

    rows = np.array(metric._extract_corpus_statistics(hypotheses, [references]))
    return rows, lambda sums: float(metric._compute_score_from_stats(sums.tolist()).score)
