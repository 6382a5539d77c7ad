"""fp32 products on AMD's CPUs with AVX-512, where oneDNN has twice the speed of torch's MKL."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor


def faster_products(states: Tensor) -> AbstractContextManager[None]:
    """Only for a few shapes that come again and again, since oneDNN compiles a kernel for each."""
    return _allowed_to_round() if states.is_cpu and _gains() and _stays_exact() else nullcontext()


@cache
def _gains() -> bool:
    """Those CPUs have bf16 without AMX, as do only a few of Intel's."""
    has = torch.cpu.get_capabilities().get
    return bool(has("avx512_bf16") and not has("amx_bf16"))


@contextmanager
def _allowed_to_round() -> Iterator[None]:
    """This is torch's one switch that sends fp32 to oneDNN, which rounds only where it has AMX."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        if before != "bf16":  # or one thread could undo another's undoing
            products.fp32_precision = before


@cache
def _stays_exact() -> bool:
    """A later oneDNN may round without AMX too, and transcripts would change in silence."""
    fine = torch.full((512, 512), 1 + 2**-20, dtype=torch.float32, device="cpu")
    with _allowed_to_round():
        return torch.equal(fine @ torch.eye(len(fine)).to(fine), fine)
