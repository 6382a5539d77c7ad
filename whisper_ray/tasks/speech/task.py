"""The data side of Whisper: it ties the measuring, packing and batching of clips together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whisper_ray import audio
from whisper_ray.config import Config, DataConfig
from whisper_ray.data.index import Index
from whisper_ray.data.types import Example, OnRows, Split
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import Tally, generation_tallies, scores_of, transcription_tallies
from whisper_ray.metrics.normalisers import as_spoken, normalise
from whisper_ray.tasks.adapters import lora_learning_rate
from whisper_ray.tasks.protocols import Batch, Network
from whisper_ray.tasks.speech.augment import Augmenter
from whisper_ray.tasks.speech.batcher import Batcher
from whisper_ray.tasks.speech.indexer import ClipIndexer
from whisper_ray.tasks.speech.languages import assign_languages, language_token, tuned_for
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, SPELLINGS, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, Window, arrange_windows


class SpeechTask:
    name = "speech"
    ranks_documents = False

    def __init__(self, model: ModelFiles, config: Config, like: "SpeechTask | None" = None) -> None:
        """What is slow to read is taken from `like`, a task of the same model, where it can be."""
        shape = model.read_json("config.json")
        self.model = model
        self.config: Config = config
        self.vocabulary: Vocabulary = like.vocabulary if like else Vocabulary.of(model)
        self.capacity = Capacity(
            samples=shape["max_source_positions"] * SAMPLES_PER_POSITION,
            tokens=shape["max_target_positions"],
            frame_tokens=5 if self.vocabulary.languages else 3,
        )
        self._augmenter: Augmenter = (
            like._augmenter
            if like and like.config.augment == config.augment
            else Augmenter.of(config.augment)
        )
        self._batcher = Batcher(
            self.vocabulary, self.capacity, shape["num_mel_bins"], self._augmenter
        )
        # 1e-4 for tiny, down to 9e-6 for large.
        rate = float(f"{1e-4 * (384 / max(shape['d_model'], 384)) ** 2:.2g}")
        if config.lora.rank:
            rate = lora_learning_rate(shape["d_model"])
        self.defaults = {
            "train.learning_rate": rate,
            "train.decay": "linear",
            "speech.layout": "pack",
        }
        self._models_language, self.translates = tuned_for(model, self.vocabulary)
        self.language = self._models_language
        """What the saved model transcribes by default. None: it detects the language."""
        self._scores_translations = False
        self._spellings = _spellings(model) if config.eval.normaliser == "english" else {}

    @property
    def metric(self) -> str:
        return "chrf" if self.translates else "cer"  # WER says little in a script without spaces

    @property
    def longest_target(self) -> int:
        return self.capacity.tokens

    def with_config(self, config: Config) -> "SpeechTask":
        task = SpeechTask(self.model, config, like=self)
        task.language, task.translates = self.language, self.translates
        task._scores_translations = self._scores_translations
        return task

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        data = data or self.config.data
        # Beside data.train, `translate: false` describes that corpus, and not what is predicted.
        is_stated = "translate" in data.model_fields_set and not data.train
        if self.translates and not is_stated and (split == "input" or not data.train):
            data = data.model_copy(update={"translate": True})
        if data.translate and not self.vocabulary.translate:
            raise UserError(f"model={self.model.name} knows only English, and cannot translate.")
        setting = language_token(data.language, self.vocabulary) if data.language else None
        index = ClipIndexer(split, self.capacity, self.vocabulary).index(path, data, on_rows)
        default = self._models_language if split == "train" else self.language
        index = assign_languages(index, self.vocabulary, setting, default, detects=split == "input")
        self.learn(index, split)
        return index

    def learn(self, index: Index, split: Split) -> None:
        if not len(index):
            return
        counts = index.table["language"].value_counts().to_pylist()
        languages = {entry["values"]: entry["counts"] for entry in counts if entry["values"]}
        translated = index.has("translate") and len(index) - index.table["translate"].null_count
        index.facts |= {"languages": languages, "translated": int(translated)}
        if split == "train":
            self.language = next(iter(languages)) if len(languages) == 1 else None
            self.translates = translated == len(index)
        else:
            self._scores_translations = translated > 0

    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        first, *others = index.facts["languages"]
        translates = {"data.translate": True} if index.facts["translated"] == len(index) else {}
        return translates | ({} if others or rival.language else {"data.language": first})

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Any]:
        clips = self._augmenter.draw(examples, self.capacity.samples, random)
        return arrange_windows(clips, self.config.speech, self.capacity, random)

    def encode(self, rows: Sequence[Window]) -> Batch:
        return self._batcher.for_training(rows)

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]:
        return self._batcher.for_evaluation(examples)

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        clip = {"target": "", "language": self.language, "translate": self.translates}
        return self._batcher.for_sounds([clip] * len(inputs), list(map(audio.decode, inputs)))

    def compared(self, row: Example) -> tuple[str, str]:
        if self.config.eval.normaliser == "auto":
            language = "en" if row.get("translate") else row.get("language")
            return as_spoken(row["target"], row["prediction"], language)
        clean = normalise
        if self.config.eval.normaliser == "english":
            from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

            clean = EnglishTextNormalizer(self._spellings)
        return clean(row["target"]), clean(row["prediction"])

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        stated = self.vocabulary.language_code(self.config.data.language or "")
        about = {"language": stated or self.language, "translate": self.translates}
        pairs = zip(targets, predictions, strict=True)
        return self.tally_rows([about | {"target": a, "prediction": b} for a, b in pairs])

    def tally_rows(self, rows: list[Example]) -> dict[str, Tally]:
        targets, predictions = ([row[key] for row in rows] for key in ("target", "prediction"))
        tallies = transcription_tallies(targets, predictions, list(map(self.compared, rows)))
        if self.translates or self._scores_translations:
            tallies |= generation_tallies(targets, predictions, self.config.eval.normaliser)
        return tallies

    def score(self, targets: list[Any], predictions: list[Any]) -> dict[str, float]:
        return scores_of(self.tally(targets, predictions))

    def remarks(self, predictions: list[Any]) -> list[str]:
        return []

    def network(self) -> Network:
        from whisper_ray.tasks.speech.network import WhisperNetwork

        return WhisperNetwork(
            self.model, self.config, self.vocabulary, self.language, self.translates
        )


def _spellings(model: ModelFiles) -> dict[str, str]:
    """British to American. Every Whisper has the same list, and transformers does not save it."""
    has_them = (model.folder() / SPELLINGS).is_file()
    return (model if has_them else ModelFiles("openai/whisper-tiny")).read_json(SPELLINGS)
