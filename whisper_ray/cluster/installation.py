"""What `doctor` asks of each machine before it starts workers there."""

import os
import shutil
import socket
import sysconfig
from pathlib import Path
from typing import Literal

from whisper_ray.planner import cuda

Finding = tuple[str, Literal["ok", "warning", "failed"], str]
"""A check's name, its status, and what it found. All but `ok` end with a remedy."""


def inspect_machine(wants_gpu: bool, node: str = "") -> list[Finding]:
    import torch

    cards, built_for = cuda.installed_cards() if wants_gpu else [], torch.version.cuda
    driver = (
        f"{cards[0].driver}, with {len(cards)} x {cards[0].name}" if cards else "no GPU is used"
    )
    build = f"torch {torch.__version__}, for {f'CUDA {built_for}' if built_for else 'CPUs'}"
    found = {"driver": driver, "torch build": build}
    findings: list[Finding] = [
        (name, "failed", fault) if fault else (name, "ok", found[name])
        for name, fault in cuda.faults(cards).items()
    ]
    where = f" on {socket.gethostname()}" if node else ""
    return [(name + where, status, detail) for name, status, detail in (*findings, _compiler())]


def _compiler() -> Finding:
    """Only offload has a use for one."""
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler and Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "compiler", "ok", f"{compiler}, with Python's headers"
    missing = "Python.h" if compiler else "C++ compiler"
    return (
        "compiler",
        "warning",
        f"There is no {missing}, so zero.offload would use a slower Adam. "
        "Install g++ and Python's headers, as by `apt install g++ python3-dev`.",
    )
