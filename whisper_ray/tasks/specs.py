"""The settings that a task reads. `job/specs.py` makes them from a config."""

from dataclasses import dataclass, field

from whisper_ray.config import AugmentConfig, DataConfig, SpeechConfig
from whisper_ray.config.schema import (
    DecodeConfig,
    LoraConfig,
    RetrievalConfig,
    SkillsConfig,
    TextConfig,
)

PROJECTED_DIRECTIONS = 128
"""Of each layer's input, with `skills.project`."""

NO_SKILLS = SkillsConfig(
    keep=False,
    no_speech=0,
    prompts=0,
    trim=False,
    noise=0,
    language="learn",
    freeze_embedding=False,
    freeze_layers=0,
    project=False,
    blend=1,
)
"""What `skills.keep=false` stands for."""


@dataclass(frozen=True)
class TrainableSpec:
    """Which weights train."""

    freeze_encoder: bool = False
    lora: LoraConfig = field(default_factory=LoraConfig)
    seed: int = 0
    base: str = ""
    """The model that an adapter names as its own."""
    freeze_embedding: bool = False
    blend: float = 1
    """How much of its change a model keeps when it is scored or saved: see `blended`."""
    freeze_head: bool = False
    frozen_share: float = 0
    """Of the encoder's layers, from its input."""
    projects: bool = False
    """Gradients are projected, so only the layers' matrices train."""

    def frozen_layers(self, depth: int) -> int:
        return int(self.frozen_share * depth + 1e-9)


@dataclass(frozen=True)
class NetworkSpec:
    """How the model computes and generates. None leaves the model's own setting."""

    dropout: float | None = None
    beams: int | None = None
    max_tokens: int | None = None
    timestamps: bool = False
    documents_ranked: int = RetrievalConfig().beams
    words: bool = False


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
    """As the config has it. `Task.trainable` adds what is the task's own."""
    skills: SkillsConfig = NO_SKILLS
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    retrieval: RetrievalConfig = field(default_factory=RetrievalConfig)
