"""The machines that a plan is for: named in the config, or measured where they stand."""

import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from whisper_ray.config import HardwareConfig
from whisper_ray.errors import RunError, UserError, did_you_mean
from whisper_ray.planner import cuda, host_memory

GIB = 2**30
_CONTEXT_BYTES = 0.5 * GIB  # CUDA's own, which is gone before the first tensor


@dataclass(frozen=True)
class Card:
    name: str
    free_bytes: float
    capability: float
    """CUDA's number for its generation."""

    @property
    def has_bf16(self) -> bool:
        return self.capability >= 8


# GiB that CUDA reports, which is less than the name promises, and the card's capability.
_CARDS = {
    "t4": (14.6, 7.5),
    "p100": (15.9, 6.0),
    "v100-16gb": (15.7, 7.0),
    "v100-32gb": (31.7, 7.0),
    "l4": (22.0, 8.9),
    "a10g": (22.0, 8.6),
    "rtx3090": (23.6, 8.6),
    "rtx4090": (23.6, 8.9),
    "a100-40gb": (39.4, 8.0),
    "l40s": (44.4, 8.9),
    "a6000": (47.4, 8.6),
    "a100-80gb": (79.1, 8.0),
    "h100": (79.1, 9.0),
    "h200": (139.7, 9.0),
}
_OTHER_NAMES = {"v100": "v100-16gb", "a100": "a100-40gb", "a10": "a10g", "h100-80gb": "h100"}


@dataclass(frozen=True)
class Hardware:
    """Machines that differ are planned for as if each were the smallest."""

    card: Card | None
    gpus: int
    """In all machines."""
    host_bytes: float
    """Free in each machine. Infinite where it is not known."""
    cpus: float
    """In each machine."""
    machines: int = 1
    is_named: bool = False
    has_ray: bool = False
    """Ray and the driver are running, so `host_bytes` is what they left."""
    trainers: int = 0
    """Without cards: the places that nodes offer to trainers, if any do."""
    operations_a_second: float | None = None
    """Of this machine's CPU, from before Ray's start could slow it."""
    cpu_has_bf16: bool = False

    @property
    def device(self) -> str:
        return "cuda" if self.card else "cpu"

    @property
    def precisions(self) -> tuple[str, ...]:
        """Those that it has in its instructions, the one to prefer last."""
        if not self.card:
            return ("fp32", *["bf16"] * self.cpu_has_bf16)
        has_fp16 = self.card.capability >= 7  # DeepSpeed refuses an older card's
        return ("fp32", *["fp16"] * has_fp16, *["bf16"] * self.card.has_bf16)

    def workers_on_a_machine(self, workers: int) -> int:
        if self.card:
            return min(workers, math.ceil(self.gpus / self.machines))
        return math.ceil(workers / self.machines)

    def describe(self) -> str:
        known = math.isfinite(self.host_bytes)
        host = f"{self.host_bytes / GIB:.1f} GiB of{'' if self.is_named else ' free'} RAM"
        parts = [f"{self.gpus} x {self.card.name}" if self.card else f"{self.cpus:g} CPUs"]
        machines = f" on each of {self.machines} machines" if self.machines > 1 else ""
        return " and ".join(parts + [host] * known) + machines


def named(settings: HardwareConfig) -> Hardware | None:
    if settings == HardwareConfig():
        return None
    if settings.gpus and not settings.gpu:
        raise UserError("hardware.gpus needs hardware.gpu, as in hardware.gpu=a100-80gb.")
    card = _named_card(settings.gpu) if settings.gpu else None
    gpus = (settings.gpus or 1) if card else 0
    host_bytes = (settings.host_gib or math.inf) * GIB
    return Hardware(card, gpus, host_bytes, cpus=4 * max(gpus, 1), is_named=True)


def _named_card(name: str) -> Card:
    key = re.sub(r"^(nvidia|tesla)[ _-]*|(?<=rtx)[ _-]", "", name.lower()).replace(" ", "-")
    key = _OTHER_NAMES.get(key, key)
    if size := re.fullmatch(r"([1-9]\d*)gb", key):
        return Card(key, 0.97 * int(size[1]) * GIB - _CONTEXT_BYTES, capability=8)
    if key not in _CARDS:
        raise UserError(
            f"hardware.gpu={name} is not a known card.{did_you_mean(key, _CARDS)} Give one of "
            f"{', '.join(_CARDS)}, or a size, as in hardware.gpu=48gb."
        )
    gib, capability = _CARDS[key]
    return Card(key, gib * GIB - _CONTEXT_BYTES, capability)


def this_machine(with_gpus: bool, start_ray: Callable[[], object] | None = None) -> Hardware:
    """Before Ray starts on it. This process counts as the driver, so its memory counts as free.

    `start_ray` is called once all is measured that Ray would disturb, and before torch is needed.
    """
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    host_bytes, speed = host_memory.available_bytes() + host_memory.own_bytes(), measure_cpu()
    if start_ray:
        start_ray()
    import torch

    if with_gpus:
        require_usable_cards()
    if gpus := torch.cuda.device_count() if with_gpus else 0:
        return Hardware(_ask_another_process(), gpus, host_bytes, cpus)
    return Hardware(
        None, 0, host_bytes, cpus, operations_a_second=speed, cpu_has_bf16=cpu_has_bf16()
    )


def cpu_has_bf16() -> bool:
    """In its instructions, and unless ATEN_CPU_CAPABILITY keeps torch from them."""
    import torch

    has_them = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return has_them and torch.backends.cpu.get_cpu_capability() == "AVX512"


def measure_cpu(side: int = 1024) -> float:
    """Floating-point operations a second, in one large product."""
    matrix, times = np.ones((side, side), np.float32), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)


def require_usable_cards() -> None:
    """Or CUDA would fail obscurely later, or a job meant for a card would crawl on the CPU."""
    for fault in filter(None, cuda.faults(cuda.installed_cards()).values()):
        raise UserError(f"{fault}\nTo work without the GPU, set device=cpu.")


def fullest_card() -> Card:
    """Of those that this process sees. Asking takes some of their memory, until it ends."""
    import torch

    require_usable_cards()
    numbers = range(torch.cuda.device_count())
    free, number = min((torch.cuda.mem_get_info(number)[0], number) for number in numbers)
    major, minor = torch.cuda.get_device_capability(number)
    return Card(torch.cuda.get_device_name(number), free, major + minor / 10)


def _ask_another_process() -> Card:
    answer = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"The GPU did not answer. Mend that, or set device=cpu.\n{answer.stderr}")
    return Card(**json.loads(answer.stdout.splitlines()[-1]))


if __name__ == "__main__":
    print(json.dumps(asdict(fullest_card())))
