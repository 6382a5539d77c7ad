"""Export formats. A new one is a module that is an `ExportFormat`, and a line in `FORMATS`."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from whisper_ray.exporting.probe import Probe
    from whisper_ray.tasks.base import Task

FORMATS = {
    "hf": "whisper_ray.exporting.hf",
    "ctranslate2": "whisper_ray.exporting.ctranslate2",
}
"""The module of each `export.format`. It is imported only when it is used."""


class ExportFormat(Protocol):
    LIBRARY: str
    """The Hub's name for the runtime, for the model card."""

    def require(self, task: Task, quantization: str) -> None:
        """Raises `UserError`, before any work, for what the format cannot hold."""

    def write(self, task: Task, source: Path, folder: Path, quantization: str) -> None:
        """Fills `folder` with files, and no folder. `task.network().load(source)` is the model."""

    def outputs(self, probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
        """Loads the export as its user would, and gives log-probabilities for the probe's input.

        Each is keyed by its index into `probe.expected`, so `{...: array}` gives them all.
        """

    def usage(self, task: Task) -> str:
        """Python that uses the export in FOLDER, for the model card."""


def export_format(name: str) -> ExportFormat:
    return import_module(FORMATS[name])
