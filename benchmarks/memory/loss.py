"""Peak activation memory of one step with mT5-small's shape: the chunked loss and the stock one.

    python -m benchmarks.memory.loss

The stock loss needs over 24 GiB for 64 targets, so it is measured at 8 and 16, and the line through
those is extended. Ours takes all 64 in one pass. Linux only.
"""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import MT5Config, MT5ForConditionalGeneration

from benchmarks.harness.measure import print_table
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.text.network import T5Objective

ROWS, SOURCE_TOKENS, TARGET_TOKENS = 64, 32, 128


def peak_gib(work: Callable[[], None]) -> float:
    """How far the resident memory rises above where it stood."""

    def read(field: str) -> float:
        status = Path("/proc/self/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 2**20

    ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the old peak
    before = read("VmRSS")
    work()
    return read("VmHWM") - before


def main() -> None:
    torch.manual_seed(0)
    model = MT5ForConditionalGeneration(MT5Config(dropout_rate=0.0)).train()
    model.lm_head.weight = torch.nn.Parameter(0.05 * torch.randn_like(model.shared.weight))
    sources = torch.randint(2, model.config.vocab_size, (ROWS, SOURCE_TOKENS))
    targets = torch.randint(2, model.config.vocab_size, (ROWS, TARGET_TOKENS))

    def chunked(rows: int) -> torch.Tensor:
        arrays = teacher_forcing(targets[:rows].tolist(), 0)
        labels = {name: torch.from_numpy(array) for name, array in arrays.items()}
        summed = T5Objective(model)(sources[:rows], torch.ones_like(sources[:rows]), **labels)
        return summed / targets[:rows].numel()

    def stock(rows: int) -> torch.Tensor:
        return model(sources[:rows], labels=targets[:rows], use_cache=False).loss

    def step(loss: Callable[[int], torch.Tensor], rows: int) -> tuple[float, list[torch.Tensor]]:
        for parameter in model.parameters():  # held beforehand, so as not to count as activations
            parameter.grad = torch.zeros_like(parameter)
        peak = peak_gib(lambda: loss(rows).backward())
        return peak, [parameter.grad for parameter in model.parameters()]

    (at_8, expected), (_, gradients) = step(stock, 8), step(chunked, 8)
    gap = max(float((a - b).norm() / a.norm()) for a, b in zip(expected, gradients, strict=True))
    at_16, ours = step(stock, 16)[0], step(chunked, ROWS)[0]
    extended = at_8 + (at_16 - at_8) * (ROWS - 8) / 8
    peaks = {
        "stock, 8": at_8,
        "stock, 16": at_16,
        "stock, 64, estimated": extended,
        "ours, 64": ours,
    }
    print_table(["loss, targets", "peak GiB"], ([k, f"{v:.1f}"] for k, v in peaks.items()))
    print(f"\n{ours / extended:.0%} of the stock loss's. At 8, gradients differ by {gap:.0e}.")


if __name__ == "__main__":
    main()
