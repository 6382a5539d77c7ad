"""The settings that a task reads. `job/specs.py` makes them from a config."""

from dataclasses import dataclass, field

from whisper_ray.config import AugmentConfig, DataConfig, SpeechConfig
from whisper_ray.config.schema import LoraConfig, RetrievalConfig, TextConfig


@dataclass(frozen=True)
class TrainableSpec:
    """Which weights train."""

    freeze_encoder: bool = False
    lora: LoraConfig = field(default_factory=LoraConfig)
    seed: int = 0
    base: str = ""
    """The model that an adapter names as its own."""


@dataclass(frozen=True)
class NetworkSpec:
    """How the model computes and generates. None leaves the model's own setting."""

    dropout: float | None = None
    beams: int | None = None
    max_tokens: int | None = None
    timestamps: bool = False
    documents_ranked: int = RetrievalConfig().beams


@dataclass(frozen=True)
class TaskSpec:
    """With no argument, it uses a model as that was saved."""

    data: DataConfig = field(default_factory=DataConfig)
    speech: SpeechConfig = field(default_factory=SpeechConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    text: TextConfig = field(default_factory=TextConfig)
    normaliser: str = "auto"
    network: NetworkSpec = NetworkSpec()
    trainable: TrainableSpec = field(default_factory=TrainableSpec)
