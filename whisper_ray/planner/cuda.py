"""Whether a machine's driver and torch build can use its cards."""

import os
import subprocess
from typing import NamedTuple

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
OLDEST_CARD_OF_CUDA_13 = 7.5


class InstalledCard(NamedTuple):
    name: str
    driver: str
    capability: float


def installed_cards() -> list[InstalledCard]:
    """None if they are all hidden, or if no driver answers."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.check_output(query, text=True, timeout=30).splitlines()
        cells = (line.rsplit(", ", 2) for line in lines)
        return [InstalledCard(name, driver, float(number)) for name, driver, number in cells]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def faults(cards: list[InstalledCard]) -> dict[str, str | None]:
    import torch

    built_for, starts = torch.version.cuda, bool(cards) and torch.cuda.is_available()
    return {
        "driver": driver_fault(cards, built_for, starts),
        "torch build": build_fault(cards, built_for),
    }


def build_fault(cards: list[InstalledCard], cuda: str | None) -> str | None:
    """`cuda` is the version that torch was built for."""
    if cards and not cuda:
        return (
            f"There is a {cards[0].name}, but this torch was built for CPUs alone. "
            "Install a build for CUDA, as pytorch.org/get-started shows."
        )
    are_old = cards and all(card.capability < OLDEST_CARD_OF_CUDA_13 for card in cards)
    return needs_older_build(cards[0].name) if are_old and _major(cuda) >= 13 else None


def driver_fault(cards: list[InstalledCard], cuda: str | None, starts: bool) -> str | None:
    """CUDA `starts` on an old driver too, in a container that has the libraries for that."""
    oldest = _OLDEST_DRIVER.get(_major(cuda), 0)
    if starts or not cards or _major(cards[0].driver) >= oldest:
        return None
    other = ", or install torch's build for CUDA 12.6" if oldest > _OLDEST_DRIVER[12] else ""
    return (
        f"This torch was built for CUDA {cuda}, which needs driver {oldest} or later, and the "
        f"driver is {cards[0].driver}. Update the driver{other}."
    )


def needs_older_build(name: str) -> str:
    return (
        f"A {name} cannot run torch's usual build, which is for CUDA 13. "
        "Install its build for CUDA 12.6, as pytorch.org/get-started shows."
    )


def _major(version: str | None) -> int:
    return int((version or "0").partition(".")[0])
