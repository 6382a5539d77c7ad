"""The data side of T5 models: from pairs of texts to tokens."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index, build_index
from whisper_ray.data.index_cache import cached_index
from whisper_ray.data.readers.registry import read_pairs
from whisper_ray.data.types import Example, OnRows, Row, Split
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import Tally, generation_tallies
from whisper_ray.metrics.normalisers import tidy
from whisper_ray.metrics.spelling import as_displayed
from whisper_ray.tasks.adapters import lora_learning_rate
from whisper_ray.tasks.base import Batch, CostModel, Network, Shape, Task
from whisper_ray.tasks.batching import UNSCORED, pad, padded_to, standard_size, teacher_forcing
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.text.measure import PairTokenizer, measure_corpus
from whisper_ray.tasks.text.saved_settings import SavedSettings
from whisper_ray.tasks.text.trimming import tokens_to_keep, trimmed
from whisper_ray.tasks.tokenizer import ByteTokenizer, FastTokenizer

_SENTINEL = re.compile(r"<extra_id_\d+>")
_MOST_READ = 2048  # tokens of a source, by default: attention's memory grows with their square


class TextTask(Task):
    name = "text"
    families = ("t5", "mt5", "umt5")
    metric = "chrf"
    _peak_rate = 3e-4  # for a width of 512; wider models get less
    _spells: tuple[str, ...] = ("source", "target")  # the sides whose every character matters
    _read: Any = staticmethod(read_pairs)

    def __init__(self, model: ModelFiles, spec: TaskSpec) -> None:
        super().__init__(model, spec)
        shape, text, saved = model.read_json("config.json"), spec.text, SavedSettings.read(model)
        self.saved = replace(
            saved,
            task=self.name,
            prefix=saved.prefix if text.prefix is None else text.prefix,
            max_source_tokens=text.max_source_tokens or saved.max_source_tokens,
        )
        self.start = shape.get("decoder_start_token_id") or 0
        self.pair_tokenizer = PairTokenizer(
            _tokenizer(model, shape, restores_bytes=text.byte_fallback and not saved.task),
            self.saved.prefix,
            limits={"source": self.saved.max_source_tokens, "target": text.max_target_tokens},
            end=shape.get("eos_token_id", 1),
        )
        # A limit that nobody chose is training's alone. T5 can read more than it was tuned on.
        is_chosen = (
            text.max_source_tokens or saved.max_source_tokens != SavedSettings.max_source_tokens
        )
        self._most_read = self.saved.max_source_tokens if is_chosen else _MOST_READ
        self._width, self._entries = shape["d_model"], shape["vocab_size"]

    @classmethod
    def require_precision(cls, precision: str) -> None:
        if precision == "fp16":
            raise UserError(
                "train.precision=fp16: T5 models overflow in fp16, and their loss becomes NaN. "
                "Use bf16, or fp32 on a card that has no bf16."
            )

    @classmethod
    def cost_model(cls, shape: dict[str, Any], spec: TaskSpec) -> CostModel:
        from whisper_ray.tasks.text.cost_model import T5CostModel

        return T5CostModel(shape, spec, cls.ranks_documents)

    def defaults(self) -> dict[str, Any]:
        rate = self._peak_rate * (512 / max(self._width, 512)) ** 0.5
        if self.spec.trainable.lora.rank:
            rate = lora_learning_rate(self._width)
        return {
            "train.learning_rate": float(f"{rate:.2g}"),
            "train.decay": "linear",
            "text.prefix": self.saved.prefix,
            "text.max_source_tokens": self.saved.max_source_tokens,
        }

    @classmethod
    def index_without_model(
        cls, path: Location, split: Split, spec: TaskSpec, on_rows: OnRows
    ) -> Index:
        table, records = cls._read(path, split, spec.data)
        return build_index(table, records, list, on_rows)

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        self.learn(index := self._measured(path, split, on_rows, data or self.spec.data), split)
        return index

    def _measured(self, path: Location, split: Split, on_rows: OnRows, data: DataConfig) -> Index:
        max_unknown = self.spec.text.max_unknown
        if split == "train":  # a run is scored as it is trained, and as its config.yaml says
            self._most_read = self.saved.max_source_tokens
        limits = self.pair_tokenizer.limits | {"source": self._most_read}

        def build() -> Index:
            table, records = self._read(path, split, data)
            return measure_corpus(
                table, records, self.pair_tokenizer, limits, self._spells, max_unknown, on_rows
            )

        how = (self.name, astuple(self.pair_tokenizer), limits, max_unknown)
        return cached_index(path, split, data, how, build)

    def learn(self, index: Index, split: Split) -> None:
        if split == "train":
            longest = int(index.column("target_length").max(initial=self.saved.longest_target))
            self.saved = replace(self.saved, longest_target=longest)

    def fit_vocabulary(self, training: Index) -> bool:
        size, tokenizer = self.spec.text.vocabulary, self.pair_tokenizer.tokenizer
        if not size or size >= self._entries or not len(training):
            return False
        if not isinstance(tokenizer, FastTokenizer):
            raise UserError(
                "This model reads bytes, and has nothing to trim. Unset text.vocabulary."
            )
        self._trim(tokens_to_keep(tokenizer, self.pair_tokenizer.count_uses(training), size))
        return True

    def follow_adapter(self, adapter: ModelFiles) -> None:
        if 0 < len(kept := SavedSettings.read(adapter).kept_tokens) < self._entries:
            self._trim(kept)

    def _trim(self, kept: list[int]) -> None:
        tokenizer = self.pair_tokenizer.tokenizer
        assert isinstance(tokenizer, FastTokenizer)
        self.pair_tokenizer = replace(self.pair_tokenizer, tokenizer=trimmed(tokenizer, kept))
        self.saved, self._entries = replace(self.saved, kept_tokens=kept), len(kept)

    def settings_to_share(self, index: Index, rival: Any) -> dict[str, Any]:
        return {"task": self.name} | (
            {"text.prefix": self.saved.prefix} if not SavedSettings.read(rival.model).task else {}
        )

    def extreme_rows(self, index: Index, limit: Shape, sample: Sequence[Row]) -> set[Shape]:
        sources, targets = index.column("length"), index.column("target_length")
        rows = (sources.argmax(), targets.argmax(), (sources + targets).argmin())
        both = Shape(1, int(sources.max()), int(targets.max()))
        return {both, *(Shape(1, int(sources[at]), int(targets[at])) for at in rows)}

    def longest_evaluated(self, index: Index, limit: Shape) -> Shape:
        source, target = (int(index.column(n).max()) for n in ("read_length", "target_length"))
        return Shape(len(index), source, max(target, self.saved.longest_target))

    def arrange(self, examples: list[Example], random: np.random.RandomState) -> list[Row]:
        return [Row([e], e["length"], e["target_length"]) for e in examples]

    def encode(self, rows: Sequence[Row]) -> Batch:
        examples = [example for row in rows for example in row.examples]
        if not examples:
            return Batch(
                self._inputs([[self.pair_tokenizer.end]], [[self.pair_tokenizer.end]]), 0, 0
            )
        inputs = self._inputs(self._sources(examples), self._targets(examples))
        return Batch(inputs, len(inputs["labels"]), len(examples))

    def in_standard_sizes(self, batch: Batch) -> Batch:
        inputs = batch.inputs
        (rows, source), target = inputs["input_ids"].shape, inputs["decoder_input_ids"].shape[1]
        labels = standard_size(len(inputs["labels"]), in_an_octave=2, least=64)
        widths = dict.fromkeys(("input_ids", "attention_mask"), source)
        # Rows are added as copies of the last, since one with nothing to attend to may give NaN.
        chosen = np.minimum(np.arange(standard_size(rows, in_an_octave=4, least=1)), rows - 1)
        padded = {
            name: padded_to(inputs[name][chosen], standard_size(width, in_an_octave=2, least=16))
            for name, width in (widths | {"decoder_input_ids": target}).items()
        }
        row, place = divmod(inputs["scored"], target)
        padded["scored"] = padded_to(row * padded["decoder_input_ids"].shape[1] + place, labels)
        padded["labels"] = padded_to(inputs["labels"], labels, UNSCORED)
        return replace(batch, inputs=inputs | padded)

    def encode_for_evaluation(self, examples: list[Example]) -> list[Batch]:
        whole, room = self.pair_tokenizer.whole(examples, "source"), self._most_read - 1
        sources = [[*tokens[:room], self.pair_tokenizer.end] for tokens in whole]
        inputs = self._inputs(sources, self._targets(examples))
        cut = (
            f"The source was cut at {self._most_read:,} tokens. "
            "Raise text.max_source_tokens to have the rest read."
        )
        warnings = {at: cut for at, tokens in enumerate(whole) if len(tokens) > room}
        lines = list(range(len(examples)))
        return [Batch(inputs, len(inputs["labels"]), len(lines), lines=lines, warnings=warnings)]

    def encode_inputs(self, inputs: Sequence[Any]) -> list[Batch]:
        return self.encode_for_evaluation([{"source": text, "target": ""} for text in inputs])

    def _sources(self, examples: list[Example]) -> list[list[int]]:
        return self.pair_tokenizer.sources(examples)

    def _targets(self, examples: list[Example]) -> list[list[int]]:
        return self.pair_tokenizer.targets(examples)

    def _inputs(self, sources: list[list[int]], targets: list[list[int]]) -> dict[str, np.ndarray]:
        return {
            "input_ids": pad(sources, 0),
            "attention_mask": pad([[1] * len(tokens) for tokens in sources], 0),
            **teacher_forcing(targets, self.start),
        }

    def compared(self, row: Example) -> tuple[str, str]:
        shown = as_displayed if self.spec.normaliser == "auto" else tidy
        return shown(row["target"]), shown(row["prediction"])

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        return generation_tallies(targets, predictions, self.spec.normaliser)

    def remarks(self, predictions: list[Any]) -> list[str]:
        count = sum(bool(_SENTINEL.search(text)) for text in predictions)
        if not count:
            return []
        return [
            f"{count:,} of {len(predictions):,} outputs hold a token such as <extra_id_0>. The "
            "model was pretrained only to fill such blanks, and has not yet learnt your task. "
            "Train for longer, or at a higher learning rate."
        ]

    def may_be_cut(self, index: Index, stored: Example) -> bool:
        sources, limits = index.column("length"), self.pair_tokenizer.limits
        if sources[stored["position"]] >= limits["source"]:
            return True
        if self.ranks_documents or self.spec.network.max_tokens:
            return False
        (tokens,) = self.pair_tokenizer.tokenizer.encode([stored["text"]])
        limit = min(self.saved.max_new_tokens or sources.max() + 16, limits["target"])
        return bool(2 * len(tokens) >= limit)

    def network(self) -> Network:
        from whisper_ray.tasks.text.network import T5Network

        return T5Network(self.model, self.spec.network, self.pair_tokenizer, self.saved)


def _tokenizer(
    model: ModelFiles, shape: dict[str, Any], restores_bytes: bool
) -> FastTokenizer | ByteTokenizer:
    """A folder that was tuned here keeps the spelling that it was tuned with."""
    if _reads_bytes(model, shape):
        return ByteTokenizer()
    tokenizer = FastTokenizer.from_class(model)
    return tokenizer.with_byte_fallback() if restores_bytes else tokenizer


def _reads_bytes(model: ModelFiles, shape: dict[str, Any]) -> bool:
    has_settings = (model.folder() / "tokenizer_config.json").is_file()
    settings = model.read_json("tokenizer_config.json") if has_settings else shape
    return settings.get("tokenizer_class") == "ByT5Tokenizer"
