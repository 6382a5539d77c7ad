"""All that the loop knows of a model, and the small values that pass between the two."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index
from whisper_ray.data.types import Example, OnRows, Row, Skip, Split
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import Tally, scores_of
from whisper_ray.tasks.specs import TaskSpec, TrainableSpec

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel


class Shape(NamedTuple):
    """Of one pass: its rows, and the positions in each."""

    rows: int
    source: int
    target: int


class Part(NamedTuple):
    """Of an example that is too long to hold at once."""

    number: int = 0
    of: int = 1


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
    details: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By row: what `predict` found beside the prediction, such as its confidence."""
    part: Part = field(default_factory=Part)
    rows_at_once: int = 16
    """The most pieces of a long example that memory is planned for."""

    def warn(self, row: int, warning: str) -> None:
        self.warnings[row] = f"{self.warnings.get(row, '')} {warning}".strip()


@dataclass(frozen=True)
class Update:
    """One rank's share of one optimizer step. Steps count from 1."""

    step: int
    passes: list[Batch]
    seconds: float = field(default=0.0, compare=False)
    """That a data task took to make it."""


class Measured(NamedTuple):
    """Of the base model, before training."""

    counters: Mapping[str, float] = {}
    """Checkpoints keep these, so every later start has what the first one found."""
    tensors: Mapping[str, Any] = {}
    """These are measured again at each start, on the same rows."""
    rates: Mapping[str, float] = {}
    """By a weight's name, what its learning rate is multiplied by."""


class Task(ABC):
    """The data side of a task. It travels to data workers, so it imports no torch.

    Other code asks these attributes and methods, and never compares `name`.
    """

    name: str
    families: tuple[str, ...]
    """The `model_type` of each model that can do it."""
    metric: str
    """The score that says whether one model is better than another."""
    reads_audio = False
    ranks_documents = False
    """It chooses ids from a list, and writes no text of its own."""
    has_added_tokens = False
    """Beyond those of the published vocabulary, on which some runtimes rely."""

    def __init__(self, model: ModelFiles, spec: TaskSpec) -> None:
        self.model, self.spec = model, spec

    def with_spec(self, spec: TaskSpec) -> Self:
        """For settings under which its corpora read the same. It keeps what they taught it."""
        (task := copy(self)).spec = spec
        return task

    @classmethod
    @abstractmethod
    def require_precision(cls, precision: str) -> None:
        """Refuses one in which its models fail."""

    @classmethod
    @abstractmethod
    def cost_model(cls, shape: dict[str, Any], spec: TaskSpec) -> CostModel:
        """From a model's `config.json` alone, so that `plan` needs no download."""

    @classmethod
    def trainable(cls, spec: TaskSpec) -> TrainableSpec:
        return spec.trainable

    @abstractmethod
    def defaults(self) -> dict[str, Any]:
        """What `auto`, or no value, means by config key."""

    def rate_for(self, usual: float, steps: int) -> float:
        """The default learning rate for a run of this length."""
        return usual

    def identity(self) -> dict[str, Any]:
        """What a result depends on beyond the model, the corpora and the config."""
        return {}

    def prompt_settings(self) -> dict[str, Any]:
        """What another runtime must be told, to generate as this task does."""
        return {}

    def mark_as_tuned(self, model: PreTrainedModel, updates: int) -> None:
        """Changes the settings that are saved with a model, to suit what training taught it."""
        return

    @classmethod
    @abstractmethod
    def index_without_model(
        cls, path: Location, split: Split, spec: TaskSpec, on_rows: OnRows
    ) -> Index:
        """For `check`: as `index`, but for what needs a tokenizer."""

    @abstractmethod
    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        """Reads and measures a corpus, and learns from it. Those for training come first."""

    @abstractmethod
    def learn(self, index: Index, split: Split) -> None:
        """Takes from a split what the saved model must know, such as its language."""

    def fit_vocabulary(self, training: Index) -> bool:
        """Whether that changed its tokenizer, so that the corpus must be measured again."""
        return False

    def follow_adapter(self, adapter: ModelFiles) -> None:
        """Makes its base model what that was when the adapter was trained."""
        return

    def examples_to_train_on(self, training: Index, generated: Location | None) -> Index:
        """The corpus, with any that the task makes of it. `generated` is a file of queries."""
        return training

    @abstractmethod
    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        """What another model must be told to do this task, unless it was tuned for its own."""

    @abstractmethod
    def extreme_rows(self, index: Index, limit: Shape, sample: Sequence[Row]) -> set[Shape]:
        """Those that could make the heaviest pass, given that more fit if they are shorter."""

    def longest_evaluated(self, index: Index, limit: Shape) -> Shape:
        """The count of these rows, and the most that one reads and writes in generation."""
        return limit._replace(rows=len(index))

    @property
    def group_size(self) -> int:
        """The most examples that `arrange` takes at once. A larger update is cut into groups."""
        return 256

    @abstractmethod
    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Row]:
        """Lays one update's examples, or a group of them, out in rows."""

    def arrange_groups(
        self, index: Index, groups: Iterable[tuple[np.ndarray, np.random.RandomState]]
    ) -> list[Row]:
        return [row for at, random in groups for row in self.arrange(index.examples(at), random)]

    @abstractmethod
    def encode(self, rows: Sequence[Any]) -> Batch:
        """One training pass over rows from `arrange`. No rows give a tiny pass of no weight."""

    def in_standard_sizes(self, batch: Batch) -> Batch:
        """The same loss, from arrays of one of a few shapes, for which CUDA graphs can be kept."""
        return batch

    @abstractmethod
    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]: ...

    def count_parts(self, index: Index) -> np.ndarray:
        """Of each example. One of several parts is read by `encode_part`."""
        return np.ones(len(index), int)

    def encode_part(self, example: Example, part: Part) -> Batch:
        raise NotImplementedError

    def join_parts(self, parts: list[dict[str, Any]]) -> dict[str, Any]:
        """An example's `text`, and whatever else it has, from each of its parts' in order."""
        (only,) = parts
        return only

    @abstractmethod
    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        """For prediction, from texts or the bytes of audio files."""

    @abstractmethod
    def compared(self, row: Example) -> tuple[str, str]:
        """A row's `target` and `prediction`, as their words are compared."""

    @abstractmethod
    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]: ...

    def tally_rows(self, rows: list[Example]) -> dict[str, Tally]:
        """Of examples with their `prediction`. Unlike `tally`, it can use each one's language."""
        return self.tally([row["target"] for row in rows], [row["prediction"] for row in rows])

    def score(self, targets: list[Any], predictions: list[Any]) -> dict[str, float]:
        return scores_of(self.tally(targets, predictions))

    def remarks(self, predictions: list[Any]) -> list[str]:
        """What the user should be told about these predictions, beyond their scores."""
        return []

    def other_scores(self, index: Index, rows: list[Example]) -> dict[str, Any]:
        """What simpler means score on the rows of an evaluation, by the name of each."""
        return {}

    def refined(self, inputs: Sequence[Any], rows: dict[int, Example]) -> dict[int, Example]:
        """Predictions, by their inputs' positions, after what is done to them without the model."""
        return rows

    def may_be_cut(self, index: Index, stored: Example) -> bool:
        """Whether a prediction that release 0.1 stored came near a limit that it kept quiet."""
        return False

    def calibration(self, training: Index) -> Calibration | None:
        """What the objective must know of the base model."""
        return None

    def probes(self, training: Index, held_out: Index | None) -> Probes | None:
        """What shows whether tuning has cost the model any skill that it had."""
        return None

    @abstractmethod
    def network(self) -> Network: ...


class Calibration(Protocol):
    def make(self, number: int, rank: int, ranks: int) -> list[Batch]:
        """In a data task."""

    def measure(self, base: PreTrainedModel, batches: list[Batch]) -> Measured:
        """`base` shows which of its weights train."""

    def network_with(self, measured: Measured) -> Network:
        """The one to train with."""


class Probes(Protocol):
    def make(self, number: int, rank: int, ranks: int) -> dict[str, Batch]:
        """In a data task."""

    def measure(self, model: PreTrainedModel, batches: dict[str, Batch]) -> dict[str, float]:
        """By the names in `reporting/skills.py`."""


class CostModel(Protocol):
    """What a model's `config.json` says of its cost. It needs no weights and no tokenizer."""

    allows_fp16: bool
    allows_graphs: bool
    """A pass never waits for the card."""
    pads: bool
    """Each row of a pass is made as long as the longest."""
    depths: tuple[int, int]
    """The encoder's layers, and the decoder's."""
    attention_width: int
    longest: Shape
    """One row, as long as the model and the config allow."""

    def trimmed(self) -> Mapping[str, CostModel]:
        """The same model with a smaller vocabulary, by the setting that gives it."""

    def build(self, depths: tuple[int, int]) -> torch.nn.Module:
        """The training objective over a new model of this depth, which is its `model`."""

    def blank(self, shape: Shape) -> Batch:
        """A pass of this shape and of no weight."""

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        """What scoring these rows takes beyond the weights, if each runs to its limit."""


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

    def save_without_weights(self, model: PreTrainedModel, folder: Path) -> None:
        """Writes all of a model's folder but its weights."""
