"""The data side of a generative index: its documents, their ids, and the queries that it makes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import RandomState

from whisper_ray.config import DataConfig
from whisper_ray.data.corpora import load_split
from whisper_ray.data.index import Index
from whisper_ray.data.readers.registry import read_retrieval
from whisper_ray.data.types import Example, Row, Split
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location
from whisper_ray.metrics import Tally, ranking_tallies, scores_of
from whisper_ray.storage.run_folder import BM25_FILES
from whisper_ray.tasks.base import Network, Shape
from whisper_ray.tasks.retrieval.bm25 import Bm25
from whisper_ray.tasks.retrieval.documents import documents_in, texts_of
from whisper_ray.tasks.retrieval.ids import spell_by_words
from whisper_ray.tasks.retrieval.queries import QueryMaker, with_queries
from whisper_ray.tasks.retrieval.trie import build_trie
from whisper_ray.tasks.specs import TaskSpec, TrainableSpec
from whisper_ray.tasks.text.task import TextTask

_LONGEST_MADE = 48  # tokens of a query that is drawn from a document


class RetrievalTask(TextTask):
    name = "retrieval"
    metric = "hits_at_10"
    ranks_documents = True
    _peak_rate = 1e-3
    _spells = ()  # an id is chosen from a list
    _read = staticmethod(read_retrieval)

    def __init__(self, model: ModelFiles, spec: TaskSpec) -> None:
        super().__init__(model, spec)
        self._as_saved = self.saved
        self._documents: pa.Table | None = None
        self._maker: QueryMaker | None = None
        self._set_spellings(self.saved.document_ids, self.saved.document_tokens)

    @classmethod
    def trainable(cls, spec: TaskSpec) -> TrainableSpec:
        return replace(spec.trainable, freeze_head=not spec.retrieval.whole_vocabulary)

    def defaults(self) -> dict[str, Any]:
        """Whole documents are learnt by heart, late in a run, and a falling rate halts that."""
        return super().defaults() | {
            "train.decay": "constant" if self.spec.retrieval.queries_per_word == 0 else "linear",
            "train.relative_rates": not self.spec.trainable.lora.rank,
            "retrieval.ids": self._form_of_ids,
        }

    @property
    def _form_of_ids(self) -> str:
        """An index that is tuned further keeps its own."""
        if (asked := self.spec.retrieval.ids) != "auto":
            return asked
        saved = self._as_saved
        return "given" if saved.document_ids and not saved.document_tokens else "words"

    def fit_vocabulary(self, training: Index) -> bool:
        if (is_trimmed := super().fit_vocabulary(training)) and self._as_saved.document_ids:
            raise UserError(f"model={self.model.name} is an index already. Unset text.vocabulary.")
        return is_trimmed

    def learn(self, index: Index, split: Split) -> None:
        if split == "train":
            self._learn_documents(index)
            if self.spec.retrieval.queries_per_word != 0:  # all of a document is drawn from
                index.notes[:] = [note for note in index.notes if "sources are cut" not in note]
            return
        targets = index.table["target"].to_pylist() if len(index) else []
        known = set(self._document_ids())
        if split == "eval" and (hopeless := sum(known.isdisjoint(wanted) for wanted in targets)):
            index.notes.append(
                f"{hopeless:,} of {len(index):,} queries want a document that is not in the "
                "training corpus. They count as misses."
            )

    def _document_ids(self) -> list[str]:
        data = self.spec.data
        if not self.saved.document_ids:  # a model that was not tuned here
            if data.train is None:
                raise UserError(
                    f"model={self.model.name} has no list of document ids to choose from. "
                    "Set data.train to the corpus that has them."
                )
            as_given = {"ids": "given", "whole_vocabulary": True}  # as it was tuned elsewhere
            self.spec = replace(
                self.spec, retrieval=self.spec.retrieval.model_copy(update=as_given)
            )
            load_split(self, data, "train").require_usable(data.max_rejected)
        return self.saved.document_ids

    def _learn_documents(self, index: Index) -> None:
        if not len(index):
            return
        self._documents = documents = documents_in(index)
        ids, tokenizer = documents["id"].to_pylist(), self.pair_tokenizer.tokenizer
        index.facts["documents"], restricts = len(ids), not self.spec.retrieval.whole_vocabulary
        if self._form_of_ids == "words":
            saved = self._as_saved
            known = dict(zip(saved.document_ids, map(tuple, saved.document_tokens), strict=False))
            tokens = chain.from_iterable(map(tokenizer.encode, texts_of(documents)))
            silent = {self.start, self.pair_tokenizer.end, tokenizer.token_id("<unk>") or 0}
            spellings = list(map(list, spell_by_words(ids, tokens, known, silent)))
        else:
            self._check_given(ids, spellings := tokenizer.encode(ids), index)
        is_stock = self._form_of_ids == "given" and not restricts
        self.saved = replace(
            self.saved,
            document_ids=ids,
            document_tokens=[] if is_stock else spellings,
            scores_only_ids=restricts,
        )
        self._set_spellings(ids, spellings)

    def _set_spellings(self, ids: list[str], spellings: list[list[int]]) -> None:
        spellings = spellings or self.pair_tokenizer.tokenizer.encode(ids)
        self._spellings = dict(zip(ids, spellings, strict=True))
        self._id_tokens = np.unique([self.pair_tokenizer.end, *chain.from_iterable(spellings)])

    def _check_given(self, ids: list[str], spellings: list[list[int]], index: Index) -> None:
        spelt: dict[tuple[int, ...], str] = {}
        for name, tokens in zip(ids, spellings, strict=True):
            if (twin := spelt.setdefault(tuple(tokens), name)) != name:
                problem = f"the ids {twin!r} and {name!r} are the same tokens to this model"
            elif len(tokens) >= self.pair_tokenizer.limits["target"]:
                problem = f"the id {name!r} is longer than text.max_target_tokens"
            elif self.pair_tokenizer.end in tokens:
                problem = f"the id {name!r} holds the model's end token"
            else:
                continue
            index.problems.append(f"{index.path}: {problem}. Set retrieval.ids=words.")
            return

    def examples_to_train_on(self, training: Index, generated: Location | None) -> Index:
        density, table = self.spec.retrieval.queries_per_word, None
        if generated:
            data = DataConfig(cache=self.spec.data.cache)
            (queries := self._measured(generated, "train", None, data)).require_usable(1)
            table, training = queries.table, replace(training, prepared=[generated])
        if density != 0 and self._documents is not None:
            self._maker = QueryMaker.of(self._documents)
        return with_queries(training, None if density == "auto" else density, table)

    def extreme_rows(self, index: Index, limit: Shape, sample: Sequence[Row]) -> set[Shape]:
        lengths = index.column("length")
        if index.has("document"):
            is_drawn = np.asarray(index.table["document"].is_valid())
            lengths = np.where(is_drawn, min(_LONGEST_MADE, limit.source), lengths)
        target = max(map(len, self._spellings.values())) + 1
        shortest = min(Shape(1, row.source_length, row.target_length) for row in sample)
        return {Shape(1, int(lengths.max()), target), shortest}

    def arrange_groups(
        self, index: Index, groups: Iterable[tuple[np.ndarray, RandomState]]
    ) -> list[Row]:
        return [row for at, random in groups for row in self._rows(index, at, random)]

    def _rows(self, index: Index, positions: np.ndarray, random: RandomState) -> list[Row]:
        examples = index.examples(positions)
        drawn = [example for example in examples if example.get("document") is not None]
        for example in drawn:
            assert self._maker
            document = index.table["source"][example["document"]].as_buffer()
            example["source"] = self._maker.draw(document, random)
        for example, tokens in zip(drawn, self.pair_tokenizer.sources(drawn), strict=True):
            example["length"] = min(len(tokens), _LONGEST_MADE)
        targets = self._targets(examples)
        return [Row([e], e["length"], len(t)) for e, t in zip(examples, targets, strict=True)]

    def _sources(self, examples: list[Example]) -> list[list[int]]:
        rows = zip(super()._sources(examples), examples, strict=True)
        return [[*tokens[: e["length"] - 1], tokens[-1]] for tokens, e in rows]

    def _targets(self, examples: list[Example]) -> list[list[int]]:
        """Of several relevant documents, the first. One that is not in the index has no tokens."""
        if not self.saved.document_tokens:
            return super()._targets(examples)
        ids = self.pair_tokenizer.texts(examples, "target")
        return [[*self._spellings.get(name, ()), self.pair_tokenizer.end] for name in ids]

    def _inputs(self, sources: list[list[int]], targets: list[list[int]]) -> dict[str, np.ndarray]:
        inputs = super()._inputs(sources, targets)
        if not self.saved.scores_only_ids:
            return inputs
        labels = np.searchsorted(self._id_tokens, inputs["labels"])
        return inputs | {"labels": labels, "id_tokens": self._id_tokens}

    def other_scores(self, index: Index, rows: list[Example]) -> dict[str, Any]:
        if not (bm25 := self._bm25):
            return {"bm25": None, "fused": None}
        queries = index.table["source"].to_pylist()  # no text is ever skipped
        pairs, count = list(zip(queries, rows, strict=True)), self.spec.network.documents_ranked
        rankings = {
            "bm25": [bm25.rank(query, count) for query in queries],
            "fused": [bm25.fuse(query, row["ranking"]) for query, row in pairs],
        }
        targets = [row["target"] for row in rows]
        return {
            name: scores_of(self.tally(targets, [[e["id"] for e in each] for each in found]))
            for name, found in rankings.items()
        }

    def refined(self, inputs: Sequence[Any], rows: dict[int, Example]) -> dict[int, Example]:
        if not self.spec.retrieval.fuse:
            return rows
        if not (bm25 := self._bm25):
            raise UserError(
                f"model={self.model.name} was saved with no BM25 index. For retrieval.fuse, set "
                "data.train to its documents too."
            )
        fused = {at: bm25.fuse(str(inputs[at]), row["ranking"]) for at, row in rows.items()}
        return {at: rows[at] | {"text": r[0]["id"], "ranking": r} for at, r in fused.items()}

    def __getstate__(self) -> dict[str, Any]:
        """No worker needs BM25."""
        return {name: value for name, value in vars(self).items() if name != "_bm25"}

    @cached_property
    def _bm25(self) -> Bm25 | None:
        if self._documents is not None:
            return Bm25.of(self._documents)
        if ((folder := self.model.fetch(BM25_FILES)) / BM25_FILES[0]).is_file():
            return Bm25.load(self.saved.document_ids, folder)
        if not self.spec.data.train:
            return None
        documents = documents_in(
            load_split(RetrievalTask(self.model, self.spec), self.spec.data, "train")
        )
        return (
            Bm25.of(documents) if documents["id"].to_pylist() == self.saved.document_ids else None
        )

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        return ranking_tallies(targets, predictions)

    def remarks(self, predictions: list[Any]) -> list[str]:
        return []

    def network(self) -> Network:
        from whisper_ray.tasks.retrieval.network import RetrievalNetwork

        ids, spellings = list(self._spellings), list(self._spellings.values())
        trie, parts = (
            build_trie(ids, spellings, self.pair_tokenizer.end),
            (self.model, self.spec.network),
        )
        return RetrievalNetwork(*parts, self.pair_tokenizer, self.saved, trie, self._documents)
