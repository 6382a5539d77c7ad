"""All that the loop knows of a model, and the small values that pass between the two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from whisper_ray.data.types import Example, OnRows, Row, Skip, Split

if TYPE_CHECKING:
    import numpy as np
    import torch
    from transformers import PreTrainedModel

    from whisper_ray.config import Config, DataConfig
    from whisper_ray.data.index import Index
    from whisper_ray.hub import ModelFiles
    from whisper_ray.locations import Location
    from whisper_ray.metrics import Tally


class Shape(NamedTuple):
    """Of one pass: its rows, and the positions in each."""

    rows: int
    source: int
    target: int


@dataclass(frozen=True)
class Batch:
    """The input of one forward pass. With no `tokens` it only keeps a rank in step."""

    inputs: dict[str, Any]  # NumPy arrays in the stream, tensors on the device
    tokens: int
    examples: int
    skipped: list[Skip] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """In evaluation, each row's position among the examples. It is not a line of their file."""
    warnings: dict[int, str] = field(default_factory=dict)
    """By row of this batch: what the user must know of its input, or of its prediction."""

    def warn(self, row: int, warning: str) -> None:
        self.warnings[row] = f"{self.warnings.get(row, '')} {warning}".strip()


@dataclass(frozen=True)
class Update:
    """One rank's share of one optimizer step. Steps count from 1."""

    step: int
    passes: list[Batch]
    seconds: float = field(default=0.0, compare=False)
    """That a data task took to make it."""


class Task(Protocol):
    """The data side of a task. It travels to data workers, so it imports no torch."""

    @property
    def name(self) -> str: ...

    @property
    def model(self) -> ModelFiles: ...

    @property
    def metric(self) -> str:
        """The score that says whether one model is better than another."""

    @property
    def defaults(self) -> dict[str, Any]:
        """What `auto`, or no value, means for this model, by config key."""

    @property
    def longest_target(self) -> int:
        """That the model is known to write, in tokens."""

    def with_config(self, config: Config) -> Task:
        """For settings under which its corpora read the same. It keeps what they taught it."""

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        """Reads and measures a corpus, and learns from it. Those for training come first."""

    def learn(self, index: Index, split: Split) -> None:
        """Takes from a split what the saved model must know, such as its language."""

    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        """What another model must be told to do this task, unless it was tuned for its own."""

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Row]:
        """Lays one update's examples out in rows."""

    def encode(self, rows: Sequence[Any]) -> Batch:
        """One training pass over rows from `arrange`. No rows give a tiny pass of no weight."""

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]: ...

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        """For prediction, from texts or the bytes of audio files."""

    def compared(self, row: Example) -> tuple[str, str]:
        """A row's `target` and `prediction`, as their words are compared."""

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]: ...

    def tally_rows(self, rows: list[Example]) -> dict[str, Tally]:
        """Of examples with their `prediction`. Unlike `tally`, it knows each one's language."""

    def score(self, targets: list[Any], predictions: list[Any]) -> dict[str, float]: ...

    def remarks(self, predictions: list[Any]) -> list[str]:
        """What the user should be told about these predictions, beyond their scores."""

    def network(self) -> Network: ...


class Network(Protocol):
    """The torch side of a task."""

    def load(self, folder: Path) -> PreTrainedModel:
        """A plain model whose weights are mapped from its files, and so take no memory yet."""

    def objective(self, model: PreTrainedModel) -> torch.nn.Module:
        """A module over the model's own parameters: a batch's inputs in, its summed loss out."""

    def predict(self, model: PreTrainedModel, batch: Batch) -> tuple[list[Any], float]:
        """Each row's prediction, by real generation, and the batch's summed loss.

        Like `infer`, it adds a warning to the batch for each answer that a limit cut.
        """

    def infer(self, model: PreTrainedModel, batch: Batch) -> list[dict[str, Any]]:
        """For `predict`: each row's `text`, and whatever else the task gives."""

    def save(self, model: PreTrainedModel, folder: Path) -> None:
        """Writes all of a model's folder but its weights."""
