"""The data side of Whisper: it ties the measuring, packing and batching of clips together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whisper_ray import audio
from whisper_ray.config import Config
from whisper_ray.data.index import Index
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import transcription_scores
from whisper_ray.task import Batch, Example, Network, OnRows, Split
from whisper_ray.tasks.adapters import lora_learning_rate
from whisper_ray.tasks.speech.batcher import Batcher
from whisper_ray.tasks.speech.languages import assign_languages, language_token
from whisper_ray.tasks.speech.measure import Ruler
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, Window, arrange_windows


class SpeechTask:
    name = "speech"
    metric = "cer"  # WER says little in a script without spaces

    def __init__(self, model: ModelFiles, config: Config) -> None:
        shape = model.read_json("config.json")
        self.model = model
        self.config = config
        self.vocabulary = Vocabulary.of(model)
        self.capacity = Capacity(
            samples=shape["max_source_positions"] * SAMPLES_PER_POSITION,
            tokens=shape["max_target_positions"],
            frame_tokens=5 if self.vocabulary.languages else 3,
        )
        self._batcher = Batcher(self.vocabulary, self.capacity, shape["num_mel_bins"])
        # 1e-4 for tiny, down to 9e-6 for large.
        rate = float(f"{1e-4 * (384 / max(shape['d_model'], 384)) ** 2:.2g}")
        if config.lora.rank:
            rate = lora_learning_rate(shape["d_model"])
        self.defaults = {
            "train.learning_rate": rate,
            "train.decay": "linear",
            "speech.layout": "pack",
        }
        self.language = self._models_language()
        """What the saved model transcribes by default. None: it detects the language."""

    def _models_language(self) -> str | None:
        tuned_for = self.model.read_json("generation_config.json").get("language")
        return self.vocabulary.language_code(
            tuned_for or ("" if self.vocabulary.languages else "en")
        )

    def with_config(self, config: Config) -> "SpeechTask":
        task = SpeechTask(self.model, config)
        task.language = self.language
        return task

    def index(self, path: Location, split: Split, on_rows: OnRows = None) -> Index:
        stated = self.config.data.language
        setting = language_token(stated, self.vocabulary) if stated else None
        index = Ruler(split, self.capacity, self.vocabulary).index(path, self.config.data, on_rows)
        index = assign_languages(index, self.vocabulary, setting, default=self.language)
        if split == "train":
            languages = list(index.facts.get("languages", ()))
            self.language = languages[0] if len(languages) == 1 else None
        return index

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Any]:
        return arrange_windows(examples, self.config.speech, self.capacity, random)

    def encode(self, rows: Sequence[Window]) -> Batch:
        return self._batcher.for_training(rows)

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]:
        return self._batcher.for_evaluation(examples)

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        return self._batcher.for_prediction([audio.decode(data) for data in inputs], self.language)

    def score(self, targets: list[Any], predictions: list[Any]) -> dict[str, float]:
        return transcription_scores(targets, predictions)

    def remarks(self, predictions: list[Any]) -> list[str]:
        return []

    def network(self) -> Network:
        from whisper_ray.tasks.speech.network import WhisperNetwork

        return WhisperNetwork(self.model, self.config, self.vocabulary, self.language)
