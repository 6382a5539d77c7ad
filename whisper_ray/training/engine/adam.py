"""AdamW: torch's fused one, or with offload DeepSpeed's CPU kernel, where that can be built."""

import math
import os
import platform
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch
from filelock import FileLock
from torch import nn

from whisper_ray import process
from whisper_ray.planner.layout import GROUP_ELEMENTS

MOMENTS = ("exp_avg", "exp_avg_sq")
_SAMPLED_ROWS, _LEAST_SCALE = 1024, 1 / 32
_SELDOM_SEEN = 32  # a word's row is in few updates, so it must move further in each


def parameter_groups(
    trained: Iterable[nn.Parameter], decay: float, scales: Iterable[float]
) -> list[dict[str, Any]]:
    """Matrices decay and vectors do not. Groups are small, because ZeRO copies each whole."""
    groups: dict[tuple[bool, float], list[list[nn.Parameter]]] = defaultdict(list)
    for parameter, scale in zip(trained, scales, strict=True):
        alike = groups[parameter.ndim > 1, scale]
        if not alike or sum(p.numel() for p in (*alike[-1], parameter)) > GROUP_ELEMENTS:
            alike.append([])
        alike[-1].append(parameter)
    return [
        {"params": group, "weight_decay": decay * decays / scale, "scale": scale}
        for (decays, scale), alike in sorted(groups.items(), reverse=True)
        for group in alike
    ]


def relative_scales(trained: Sequence[nn.Parameter], embedding: nn.Parameter) -> list[float]:
    """Of each one's rate: the size of its weights beside the usual matrix's, as a power of two.

    T5 was pretrained by Adafactor, which scales so, and its tensors differ by hundreds of times.
    """
    samples = (p.detach()[:: max(1, len(p) // _SAMPLED_ROWS)].float() for p in trained)
    sizes = [sample.square().mean().sqrt().item() for sample in samples]
    usual = median(size for size, p in zip(sizes, trained, strict=True) if p.ndim > 1 and size)
    return [
        2.0 ** round(math.log2(max(size / usual, _LEAST_SCALE) * _SELDOM_SEEN ** (p is embedding)))
        for size, p in zip(sizes, trained, strict=True)
    ]


def set_rate(groups: Iterable[dict[str, Any]], rate: float) -> None:
    for group in groups:
        group["lr"] = rate * group["scale"]


def create_adam(
    groups: list[dict[str, Any]], compiles: bool, warn: Callable[[str], None]
) -> torch.optim.Optimizer:
    if compiles:
        from deepspeed.ops.adam import DeepSpeedCPUAdam

        try:
            _build_kernel()
        except Exception as error:  # each missing tool has its own
            reason = str(error).strip().splitlines()[0][:200]
            warn(f"DeepSpeed's CPU Adam could not be built ({reason}). torch's takes its place.")
        else:
            return DeepSpeedCPUAdam(groups)
    return torch.optim.AdamW(groups, fused=True)


def _build_kernel() -> None:
    """About two minutes, once for each kind of processor."""
    import ninja
    from deepspeed.ops.op_builder import CPUAdamBuilder
    from torch.utils.cpp_extension import get_default_build_root

    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())
    folder = root / f"whisper-ray-{_build_key()}"
    folder.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([os.environ.get("PATH", ""), ninja.BIN_DIR])
    with (
        FileLock(folder / ".lock"),
        process.environment(TORCH_EXTENSIONS_DIR=str(folder), PATH=path),
    ):
        # A killed build leaves torch's own lock, and the next would wait on it for ever.
        (folder / "cpu_adam" / "lock").unlink(missing_ok=True)
        CPUAdamBuilder().load()


def _build_key() -> str:
    """The kernel is built for this very processor, and a home folder may be shared."""
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{zlib.crc32(f'{torch.__version__}{platform.python_version()}{flags}'.encode()):08x}"


def create_state(adam: torch.optim.Optimizer) -> None:
    """ZeRO 1 and 2 look for every group's moments as soon as the first group has stepped."""
    for group in adam.param_groups:
        for partition in group["params"]:
            step = partition.new_zeros(()) if isinstance(adam, torch.optim.AdamW) else 0
            adam.state[partition] = {"step": step} | {
                m: torch.zeros_like(partition) for m in MOMENTS
            }


def count_steps(adam: torch.optim.Optimizer) -> float:
    return max((float(state["step"]) for state in adam.state.values()), default=0.0)


def set_steps(adam: torch.optim.Optimizer, steps: float) -> None:
    for state in adam.state.values():
        step = state["step"]
        state["step"] = step.fill_(steps) if torch.is_tensor(step) else int(steps)
