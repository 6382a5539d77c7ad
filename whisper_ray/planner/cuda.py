"""Whether a machine's driver and torch build can use its cards, found without starting CUDA."""

import subprocess
from typing import NamedTuple

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
OLDEST_CARD_OF_CUDA_13 = 7.5


class InstalledCard(NamedTuple):
    name: str
    driver: str
    capability: float


def installed_cards() -> list[InstalledCard]:
    """None where there is no driver, or one that does not answer."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.check_output(query, text=True, timeout=30).splitlines()
        cells = (line.rsplit(", ", 2) for line in lines)
        return [InstalledCard(name, driver, float(number)) for name, driver, number in cells]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def build_fault(cards: list[InstalledCard], cuda: str | None) -> str | None:
    """`cuda` is the version that torch was built for."""
    if cards and not cuda:
        return (
            f"There is a {cards[0].name}, but this torch was built for CPUs alone. "
            "Install a build for CUDA, as pytorch.org/get-started shows."
        )
    old = [card for card in cards if card.capability < OLDEST_CARD_OF_CUDA_13]
    return needs_older_build(old[0].name) if old and _major(cuda) >= 13 else None


def driver_fault(cards: list[InstalledCard], cuda: str | None) -> str | None:
    oldest = _OLDEST_DRIVER.get(_major(cuda), 0)
    if not cards or _major(cards[0].driver) >= oldest:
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
