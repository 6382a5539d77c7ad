"""All that differs between models. `create_task` picks one from the config."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from whisper_ray.config import Config, DataConfig
from whisper_ray.data.corpora import corpus_path
from whisper_ray.data.index import Index, build_index
from whisper_ray.data.readers.detect import detect_task
from whisper_ray.data.readers.registry import read_pairs, read_retrieval
from whisper_ray.data.types import OnRows, Split
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.hub.sizes import require_sizes
from whisper_ray.locations import Location
from whisper_ray.tasks.protocols import Task
from whisper_ray.tasks.speech.indexer import ClipIndexer
from whisper_ray.tasks.speech.task import SpeechTask
from whisper_ray.tasks.speech.windows import Capacity
from whisper_ray.tasks.text.retrieval import RetrievalTask
from whisper_ray.tasks.text.saved_settings import SavedSettings
from whisper_ray.tasks.text.task import TextTask

_T5_FAMILY = ("t5", "mt5", "umt5")
_OF_SPEECH = ("num_mel_bins", "max_source_positions", "max_target_positions")


def find_model(config: Config) -> ModelFiles:
    if config.model is None:
        raise UserError("Set model to a Hub id or a folder, as in model=openai/whisper-small.")
    return ModelFiles.find(config.model).with_base()


def family_of(shape: dict[str, Any], config: Config) -> str:
    """`shape` is the model's `config.json`. Refuses what no cluster could run."""
    if not (family := shape.get("model_type")):
        raise UserError(
            f"model={config.model}: config.json has no model_type. Give a folder that "
            "transformers saved, and not one converted for another runtime."
        )
    if family not in ("whisper", *_T5_FAMILY):
        raise UserError(
            f"model={config.model} is a {family} model. "
            "Give a Whisper model, or one of T5, Flan-T5, mT5, umT5 and ByT5."
        )
    if config.task and (config.task == "speech") != (family == "whisper"):
        raise UserError(
            f"task={config.task} does not suit model={config.model}, a {family} model. "
            "Whisper does speech; T5 models do text and retrieval."
        )
    if config.train.precision == "fp16" and family != "whisper":
        raise UserError(
            "train.precision=fp16: T5 models overflow in fp16, and their loss becomes NaN. "
            "Use bf16, or fp32 on a card that has no bf16."
        )
    require_sizes(shape, str(config.model))
    return str(family)


def create_task(config: Config) -> Task:
    model = find_model(config)
    if family_of(shape := model.read_json("config.json"), config) == "whisper":
        require_sizes(shape, model.name, needed=_OF_SPEECH)
        return SpeechTask(model, config)
    name = config.task or _text_task(config, model)
    return RetrievalTask(model, config) if name == "retrieval" else TextTask(model, config)


def _text_task(config: Config, model: ModelFiles) -> str | None:
    if not config.data.train and (tuned_for := SavedSettings.read(model).task):
        return tuned_for
    return _detect(config) if config.data.train or config.data.eval else None


def _detect(config: Config) -> str:
    split: Split = "train" if config.data.train else "eval"
    corpus, data = config.data.corpora(split)[0]
    return detect_task(corpus_path(corpus.path, split), data)


@dataclass(frozen=True)
class WithoutModel:
    """For `check`: it reads a corpus as a task does, but for what needs a tokenizer."""

    config: Config

    @cached_property
    def name(self) -> str:
        return self.config.task or _detect(self.config)

    @property
    def ranks_documents(self) -> bool:
        return self.name == "retrieval"

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        data = data or self.config.data
        if self.name == "speech":
            index = ClipIndexer(split, Capacity(), vocabulary=None).index(path, data, on_rows)
        else:
            read = read_retrieval if self.name == "retrieval" else read_pairs
            index = build_index(*read(path, split, data), measure=list, on_rows=on_rows)
        index.notes.append("Set model to check the text against its vocabulary and its limits too.")
        return index

    def learn(self, index: Index, split: Split) -> None:
        """There is no model to save."""
