"""The data side of Whisper: it ties the measuring, packing and batching of clips together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index, Unaligned, fingerprint_of
from whisper_ray.data.types import Example, OnRows, Row, Split
from whisper_ray.errors import UserError, counted
from whisper_ray.hub import ModelFiles
from whisper_ray.hub.sizes import require_sizes
from whisper_ray.locations import Location, locate
from whisper_ray.metrics import Tally, generation_tallies, transcription_tallies
from whisper_ray.metrics.normalisers import as_spoken, normalise
from whisper_ray.tasks.adapters import lora_learning_rate
from whisper_ray.tasks.base import Batch, Calibration, CostModel, Network, Part, Probes, Shape, Task
from whisper_ray.tasks.specs import TaskSpec, TrainableSpec
from whisper_ray.tasks.speech.augment import Augmenter, recordings_in
from whisper_ray.tasks.speech.batcher import Batcher
from whisper_ray.tasks.speech.decoding import segments, stretches
from whisper_ray.tasks.speech.decoding.inputs import InferenceBatcher
from whisper_ray.tasks.speech.indexer import ClipIndexer
from whisper_ray.tasks.speech.languages import assign_languages, language_token, tuned_for
from whisper_ray.tasks.speech.long_rows import index_with_long_rows
from whisper_ray.tasks.speech.skills.additions import with_skills
from whisper_ray.tasks.speech.skills.calibration import SpeechCalibration
from whisper_ray.tasks.speech.skills.probes import SpeechProbes
from whisper_ray.tasks.speech.varlen.inputs import in_standard_sizes
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, SPELLINGS, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, Window, arrange_windows

_SIZES = ("num_mel_bins", "max_source_positions", "max_target_positions")
_CROP_SECONDS = 10
_WHOLE_RATE = 32  # a run of so many updates gets all of the default rate
_LOWEST_SHARE = 0.25  # of it, for a long run
# Updates. Before that a model is too ready to write nothing. Later a bias would give sounds words.
_SETTLED_AFTER = 256


class SpeechTask(Task):
    name = "speech"
    families = ("whisper",)
    reads_audio = True

    def __init__(self, model: ModelFiles, spec: TaskSpec) -> None:
        super().__init__(model, spec)
        require_sizes(shape := model.read_json("config.json"), model.name, needed=_SIZES)
        self.vocabulary, self._width = Vocabulary.of(model), shape["d_model"]
        self.capacity = Capacity(
            samples=shape["max_source_positions"] * SAMPLES_PER_POSITION,
            tokens=shape["max_target_positions"],
            frame_tokens=5 if self.vocabulary.languages else 3,
        )
        self._mel_bins, self._augmenter = shape["num_mel_bins"], Augmenter.of(spec.augment)
        self.has_added_tokens = self.vocabulary.has_grown
        self._prompt()  # one that is too long is refused before any work
        self._models_language, translates = tuned_for(model, self.vocabulary)
        self._set_default_prompt(self._models_language, translates)
        self._scores_translations = False
        self._spellings = _spellings(model) if spec.normaliser == "english" else {}

    def _set_default_prompt(self, language: str | None, translates: bool) -> None:
        """What the saved model does by default. With no language, it detects one."""
        self.language, self.translates = language, translates
        self.metric = "chrf" if translates else "cer"  # WER says little in a script without spaces

    def with_spec(self, spec: TaskSpec) -> Self:
        task = super().with_spec(spec)
        if spec.augment != self.spec.augment:
            task._augmenter = Augmenter.of(spec.augment)
        return task

    @classmethod
    def require_precision(cls, precision: str) -> None:
        """Whisper works in all."""

    @classmethod
    def cost_model(cls, shape: dict[str, Any], spec: TaskSpec) -> CostModel:
        from whisper_ray.tasks.speech.cost_model import WhisperCostModel

        return WhisperCostModel(shape, spec)

    @classmethod
    def trainable(cls, spec: TaskSpec) -> TrainableSpec:
        skills, is_whole = spec.skills, not spec.trainable.lora.rank
        return replace(
            spec.trainable,
            freeze_embedding=skills.freeze_embedding is not False,
            blend=skills.blend,
            frozen_share=skills.freeze_layers * is_whole,
            projects=skills.project and is_whole,
        )

    def defaults(self) -> dict[str, Any]:
        rate = 1e-4 * (384 / max(self._width, 384)) ** 2  # 1e-4 for tiny, down to 9e-6 for large
        if self.spec.trainable.lora.rank:
            rate = lora_learning_rate(self._width)
        return {
            "train.learning_rate": float(f"{rate:.2g}"),
            "train.decay": "linear",
            "speech.layout": "pack",
            "skills.freeze_embedding": not self.vocabulary.has_grown,
            "speech.crop": _CROP_SECONDS,
        }

    def rate_for(self, usual: float, steps: int) -> float:
        """Weights wander by the rate times the root of the updates, and that is what forgets.

        Adam's first few steps are nearly all noise, so a very short run takes small ones too.
        """
        if not self.spec.skills.keep:
            return usual
        share = min((steps / _WHOLE_RATE) ** 0.5, max((_WHOLE_RATE / steps) ** 0.5, _LOWEST_SHARE))
        return float(f"{usual * share:.2g}")

    def identity(self) -> dict[str, Any]:
        if not (folder := self.spec.augment.noise_folder):
            return {}
        names = recordings_in(locate(folder))  # a recording is drawn by its place in this list
        listed = f"{counted(len(names), 'file')} ({fingerprint_of(*names)})"
        return {"the noise": listed, "the noise's audio": self._augmenter.digest}

    def prompt_settings(self) -> dict[str, Any]:
        settings = {"language": self.language, "task": "translate" * self.translates}
        return {name: value for name, value in settings.items() if value}

    def mark_as_tuned(self, model: Any, updates: int) -> None:
        """Lets stock `generate` use what was taught. Its own thresholds cannot be saved: with
        them, it fails unless it is also given a temperature."""
        generation, skills = model.generation_config, self.spec.skills
        if skills.no_speech or self.spec.data.no_speech:
            never_first = generation.begin_suppress_tokens or []
            generation.begin_suppress_tokens = [t for t in never_first if t != self.vocabulary.end]
            own, ours = generation.sequence_bias or [], self.vocabulary.bias_against_nothing
            others = [bias for bias in own if bias not in ours]
            generation.sequence_bias = others + ours * (updates < _SETTLED_AFTER) or None
        if skills.trim and self.spec.speech.timestamps:
            generation.max_initial_timestamp_index = self.capacity.positions

    @classmethod
    def index_without_model(
        cls, path: Location, split: Split, spec: TaskSpec, on_rows: OnRows
    ) -> Index:
        indexer = ClipIndexer(split, Capacity(), None, spec.data.no_speech, spec.data.long_form)
        return _index(indexer, path, spec.data, on_rows, spec.speech.align)

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        data = data or self.spec.data
        # Beside data.train, `translate: false` describes that corpus, and not what is predicted.
        is_stated = "translate" in data.model_fields_set and not data.train
        if self.translates and not is_stated and (split == "input" or not data.train):
            data = data.model_copy(update={"translate": True})
        if data.translate and not self.vocabulary.translate:
            raise UserError(f"model={self.model.name} knows only English, and cannot translate.")
        setting = language_token(data.language, self.vocabulary) if data.language else None
        index = _index(self._indexer(split, data), path, data, on_rows, self.spec.speech.align)
        default = self._models_language if split == "train" else self.language
        index = assign_languages(index, self.vocabulary, setting, default, detects=split == "input")
        for at, (rows, name) in enumerate(index.unaligned):
            rows = assign_languages(rows, self.vocabulary, setting, default)
            rows.require_usable(0)  # or hours of listening would come before the refusal
            index.unaligned[at] = Unaligned(rows, name)
        self.learn(index, split)
        return index

    def _indexer(self, split: Split, data: DataConfig) -> ClipIndexer:
        return ClipIndexer(split, self.capacity, self.vocabulary, data.no_speech, data.long_form)

    def learn(self, index: Index, split: Split) -> None:
        if not len(index):
            return
        spoken = index.table.select(list(filter(index.has, ("language", "translate"))))
        if split == "train":  # a row with no speech is in no language
            spoken = spoken.filter(pc.not_equal(index.table["target"], ""))
        counts = spoken["language"].value_counts().to_pylist()
        languages = {entry["values"]: entry["counts"] for entry in counts if entry["values"]}
        translated = index.has("translate") and len(spoken) - spoken["translate"].null_count
        index.facts |= {"languages": languages, "translated": int(translated)}
        if split == "train":
            only = next(iter(languages)) if len(languages) == 1 else None
            self._set_default_prompt(only, translates=translated == len(spoken) > 0)
        else:
            self._scores_translations = translated > 0

    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        first, *others = index.facts["languages"] or [None]
        translates = {"data.translate": True} if index.facts["translated"] == len(index) else {}
        return translates | ({} if others or rival.language else {"data.language": first})

    def extreme_rows(self, index: Index, limit: Shape, sample: Sequence[Row]) -> set[Shape]:
        """Any clips may come to share a window, so the longest is the limit."""
        return {limit, min((Shape(1, r.source_length, r.target_length) for r in sample), key=sum)}

    def longest_evaluated(self, index: Index, limit: Shape) -> Shape:
        """A long recording's pieces are decoded as a batch."""
        has_long = (index.column("length") > self.capacity.samples).any()
        return limit._replace(rows=2**31 if has_long else len(index))

    @property
    def group_size(self) -> int:
        return self.spec.speech.pack_within

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Any]:
        clips = self._augmenter.draw(examples, self.capacity.samples, random)
        windows = arrange_windows(clips, self.spec.speech, self.capacity, random)
        return with_skills(windows, self.spec.skills, self.capacity, random)

    def encode(self, rows: Sequence[Window]) -> Batch:
        sizes = (self.vocabulary, self.capacity, self._mel_bins)
        return Batcher(*sizes, self._augmenter, self.spec.skills).encode(rows)

    def in_standard_sizes(self, batch: Batch) -> Batch:
        return replace(batch, inputs=in_standard_sizes(batch.inputs))

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]:
        return self._for_inference().for_clips(examples)

    def count_parts(self, index: Index) -> np.ndarray:
        return stretches.count_stretches(index)

    def encode_part(self, example: Example, part: Part) -> Batch:
        return self._for_inference().for_stretch(example, *part)

    def refined(self, inputs: Sequence[Any], rows: dict[int, Example]) -> dict[int, Example]:
        if not self.spec.network.words:
            return rows
        return {
            at: row | {"words": [word for segment in row["segments"] for word in segment["words"]]}
            for at, row in rows.items()
        }

    def join_parts(self, parts: list[dict[str, Any]]) -> dict[str, Any]:
        return segments.joined(parts)

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        stated = self.spec.data.language
        language = language_token(stated, self.vocabulary) if stated else self.language
        clips = [{"target": "", "language": language, "translate": self.translates}]
        sounds = list(map(audio.decode, inputs))
        return self._for_inference().for_sounds(clips * len(sounds), sounds)

    def _for_inference(self) -> InferenceBatcher:
        sizes = (self.vocabulary, self.capacity, self._mel_bins)
        return InferenceBatcher(*sizes, self.spec.decode.vad)

    def _prompt(self) -> list[int]:
        if not (text := " ".join((self.spec.decode.prompt or "").split())):
            return []
        (tokens,), most = self.vocabulary.encode([text]), self.capacity.tokens // 2 - 1
        if len(tokens) > most:
            raise UserError(
                f"decode.prompt is {len(tokens):,} tokens, and Whisper takes {most}. Shorten it."
            )
        if not all(map(self.vocabulary.is_text, tokens)):
            raise UserError(
                "decode.prompt holds one of Whisper's <|...|> tokens. Give words alone."
            )
        return tokens

    def compared(self, row: Example) -> tuple[str, str]:
        if self.spec.normaliser == "auto":
            language = "en" if row.get("translate") else row.get("language")
            return as_spoken(row["target"], row["prediction"], language)
        clean = normalise
        if self.spec.normaliser == "english":
            from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

            clean = EnglishTextNormalizer(self._spellings)
        return clean(row["target"]), clean(row["prediction"])

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        stated = self.vocabulary.language_code(self.spec.data.language or "")
        about = {"language": stated or self.language, "translate": self.translates}
        pairs = zip(targets, predictions, strict=True)
        return self.tally_rows([about | {"target": a, "prediction": b} for a, b in pairs])

    def tally_rows(self, rows: list[Example]) -> dict[str, Tally]:
        targets, predictions = ([row[key] for row in rows] for key in ("target", "prediction"))
        tallies = transcription_tallies(targets, predictions, list(map(self.compared, rows)))
        if self.translates or self._scores_translations:
            tallies |= generation_tallies(targets, predictions, self.spec.normaliser)
        return tallies

    def calibration(self, training: Index) -> Calibration | None:
        """A model that is saved with no language has to detect those that it was tuned on."""
        mode = self.spec.skills.language
        may_hold = mode == "hold" or (mode == "auto" and self.language)
        holds = bool(self.vocabulary.languages and may_hold)
        if not (holds or self.trainable(self.spec).projects):
            return None
        return SpeechCalibration.of(self, training, holds)

    def probes(self, training: Index, held_out: Index | None) -> Probes:
        return SpeechProbes.of(self._for_inference(), training, held_out)

    def network(self) -> Network:
        from whisper_ray.tasks.speech.network import WhisperNetwork

        return WhisperNetwork(
            self.model, self.spec, self.vocabulary, self.language, self.translates, self._prompt()
        )


def _index(
    indexer: ClipIndexer, path: Location, data: DataConfig, on_rows: OnRows, aligns: bool
) -> Index:
    if aligns and indexer.split == "train":
        return index_with_long_rows(indexer, path, data, on_rows)
    return indexer.index(path, data, on_rows)


def _spellings(model: ModelFiles) -> dict[str, str]:
    """British to American. Every Whisper has the same list, and transformers does not save it."""
    has_them = (model.folder() / SPELLINGS).is_file()
    return (model if has_them else ModelFiles("openai/whisper-tiny")).read_json(SPELLINGS)
