"""The data side of T5 models: from pairs of texts to tokens."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from whisper_ray.config import Config, DataConfig
from whisper_ray.data.index import Index
from whisper_ray.data.index_cache import cached_index
from whisper_ray.data.readers.registry import read_pairs
from whisper_ray.data.types import Example, OnRows, Row, Split
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import Tally, generation_tallies, scores_of
from whisper_ray.metrics.normalisers import tidy
from whisper_ray.metrics.spelling import as_displayed
from whisper_ray.tasks.adapters import lora_learning_rate
from whisper_ray.tasks.batching import pad, teacher_forcing
from whisper_ray.tasks.protocols import Batch, Network
from whisper_ray.tasks.text.measure import PairTokenizer, measure_corpus
from whisper_ray.tasks.text.saved_settings import SavedSettings
from whisper_ray.tasks.tokenizer import ByteTokenizer, FastTokenizer

_SENTINEL = re.compile(r"<extra_id_\d+>")
_MOST_READ = 2048  # tokens of a source, by default: attention's memory grows with their square


class TextTask:
    name = "text"
    metric = "chrf"
    ranks_documents = False
    _peak_rate = 3e-4  # for a width of 512; wider models get less
    _decay = "linear"
    _spells: tuple[str, ...] = ("source", "target")  # the sides whose every character matters
    _read: Any = staticmethod(read_pairs)

    def __init__(self, model: ModelFiles, config: Config) -> None:
        shape, text, saved = model.read_json("config.json"), config.text, SavedSettings.read(model)
        self.model = model
        self.config = config
        self.saved = replace(
            saved,
            task=self.name,
            prefix=saved.prefix if text.prefix is None else text.prefix,
            max_source_tokens=text.max_source_tokens or saved.max_source_tokens,
        )
        self.start = shape.get("decoder_start_token_id") or 0
        self.pair_tokenizer = PairTokenizer(
            ByteTokenizer() if _reads_bytes(model, shape) else FastTokenizer.from_class(model),
            self.saved.prefix,
            limits={"source": self.saved.max_source_tokens, "target": text.max_target_tokens},
            end=shape.get("eos_token_id", 1),
        )
        # A limit that nobody chose is training's alone. T5 can read more than it was tuned on.
        is_chosen = (
            text.max_source_tokens or saved.max_source_tokens != SavedSettings.max_source_tokens
        )
        self._most_read = self.saved.max_source_tokens if is_chosen else _MOST_READ
        rate = self._peak_rate * (512 / max(shape["d_model"], 512)) ** 0.5
        if config.lora.rank:
            rate = lora_learning_rate(shape["d_model"])
        self.defaults: dict[str, Any] = {
            "train.learning_rate": float(f"{rate:.2g}"),
            "train.decay": self._decay,
            "text.prefix": self.saved.prefix,
            "text.max_source_tokens": self.saved.max_source_tokens,
        }

    @property
    def longest_target(self) -> int:
        return self.saved.longest_target

    def with_config(self, config: Config) -> "TextTask":
        task = type(self)(self.model, config)
        task.saved, task._most_read = self.saved, self._most_read
        return task

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        data, max_unknown = data or self.config.data, self.config.text.max_unknown
        if split == "train":  # a run is scored as it is trained, and as its config.yaml says
            self._most_read = self.saved.max_source_tokens
        limits = self.pair_tokenizer.limits | {"source": self._most_read}

        def build() -> Index:
            table, records = self._read(path, split, data)
            return measure_corpus(
                table, records, self.pair_tokenizer, limits, self._spells, max_unknown, on_rows
            )

        how = (self.name, astuple(self.pair_tokenizer), limits, max_unknown)
        self.learn(index := cached_index(path, split, data, how, build), split)
        return index

    def learn(self, index: Index, split: Split) -> None:
        if split == "train":
            longest = int(index.column("target_length").max(initial=self.saved.longest_target))
            self.saved = replace(self.saved, longest_target=longest)

    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        return {"task": self.name} | (
            {"text.prefix": self.saved.prefix} if not SavedSettings.read(rival.model).task else {}
        )

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Row]:
        return [Row([e], e["length"], e["target_length"]) for e in examples]

    def encode(self, rows: Sequence[Row]) -> Batch:
        examples = [example for row in rows for example in row.examples]
        if not examples:
            return Batch(
                self._inputs([[self.pair_tokenizer.end]], [[self.pair_tokenizer.end]]), 0, 0
            )
        inputs = self._inputs(
            self.pair_tokenizer.sources(examples), self.pair_tokenizer.targets(examples)
        )
        return Batch(inputs, len(inputs["labels"]), len(examples))

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]:
        whole, room = self.pair_tokenizer.whole(examples, "source"), self._most_read - 1
        sources = [[*tokens[:room], self.pair_tokenizer.end] for tokens in whole]
        inputs = self._inputs(sources, self.pair_tokenizer.targets(examples))
        cut = (
            f"The source was cut at {self._most_read:,} tokens. "
            "Raise text.max_source_tokens to have the rest read."
        )
        warnings = {at: cut for at, tokens in enumerate(whole) if len(tokens) > room}
        lines = list(range(len(examples)))
        return [Batch(inputs, len(inputs["labels"]), len(lines), lines=lines, warnings=warnings)]

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        return self.encode_for_evaluation([{"source": text, "target": ""} for text in inputs])

    def _inputs(self, sources: list[list[int]], targets: list[list[int]]) -> dict[str, np.ndarray]:
        return {
            "input_ids": pad(sources, 0),
            "attention_mask": pad([[1] * len(tokens) for tokens in sources], 0),
            **teacher_forcing(targets, self.start),
        }

    def compared(self, row: Example) -> tuple[str, str]:
        shown = as_displayed if self.config.eval.normaliser == "auto" else tidy
        return shown(row["target"]), shown(row["prediction"])

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        return generation_tallies(targets, predictions, self.config.eval.normaliser)

    def tally_rows(self, rows: list[Example]) -> dict[str, Tally]:
        return self.tally([row["target"] for row in rows], [row["prediction"] for row in rows])

    def score(self, targets: list[Any], predictions: list[Any]) -> dict[str, float]:
        return scores_of(self.tally(targets, predictions))

    def remarks(self, predictions: list[Any]) -> list[str]:
        count = sum(bool(_SENTINEL.search(text)) for text in predictions)
        if not count:
            return []
        return [
            f"{count:,} of {len(predictions):,} outputs hold a token such as <extra_id_0>. The "
            "model was pretrained only to fill such blanks, and has not yet learnt your task. "
            "Train for longer, or at a higher learning rate."
        ]

    def network(self) -> Network:
        from whisper_ray.tasks.text.network import T5Network

        return T5Network(self.model, self.config, self.pair_tokenizer, self.saved)


def _reads_bytes(model: ModelFiles, shape: dict[str, Any]) -> bool:
    has_settings = (model.folder() / "tokenizer_config.json").is_file()
    settings = model.read_json("tokenizer_config.json") if has_settings else shape
    return settings.get("tokenizer_class") == "ByT5Tokenizer"
