"""Export formats. A new one is a module that is an `ExportFormat`, and a line in `FORMATS`."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from whisper_ray.errors import UserError

if TYPE_CHECKING:
    import numpy as np

    from whisper_ray.exporting.probe import Probe
    from whisper_ray.tasks.base import Task

FORMATS = {
    "hf": "whisper_ray.exporting.hf",
    "ctranslate2": "whisper_ray.exporting.ctranslate2",
    "ggml": "whisper_ray.exporting.ggml",
    "openai": "whisper_ray.exporting.openai",
}
"""The module of each `export.format`. It is imported only when it is used."""


class ExportFormat(Protocol):
    """It may also name the `FILE` that its runtime takes, its default `QUANTIZATION`, its own
    `TOLERANCE`, and the language that `usage` is in, as `USAGE_IN`."""

    LIBRARY: str
    """The Hub's name for the runtime, for the model card."""

    def require(self, task: Task, quantization: str) -> None:
        """Raises `UserError`, before any work, for what the format cannot hold."""

    def write(self, task: Task, source: Path, folder: Path, quantization: str) -> None:
        """Fills `folder` with files, and no folder. `task.network().load(source)` is the model."""

    def outputs(self, probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
        """Loads the export as its user would, and gives log-probabilities for the probe's input.

        Each is keyed by its index into `probe.expected`, so `{...: array}` gives them all.
        There are none if the runtime is not installed.
        """

    def usage(self, task: Task) -> str:
        """Python that uses the export in FOLDER, for the model card."""


def require_among(quantization: str, known: Collection[str], name: str) -> None:
    if quantization not in known:
        raise UserError(
            f"export.quantization={quantization} is not for export.format={name}. "
            f"Give one of {', '.join(known)}."
        )


def export_format(name: str) -> ExportFormat:
    return import_module(FORMATS[name])
