"""A differentiable search index: a passage or a query in, a document's id out."""

from dataclasses import replace
from typing import Any

from whisper_ray.data.corpora import load_split
from whisper_ray.data.index import Index
from whisper_ray.data.readers.registry import read_retrieval
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.metrics import Tally, ranking_tallies
from whisper_ray.tasks.base import Network
from whisper_ray.tasks.text.task import TextTask
from whisper_ray.tasks.text.trie import build_trie


class RetrievalTask(TextTask):
    name = "retrieval"
    metric = "hits_at_10"
    ranks_documents = True
    _peak_rate = 1e-3
    _decay = "constant"  # an index is learnt by heart, late in the run, and a falling rate halts it
    _spells = ()  # an id is chosen from a list
    _read = staticmethod(read_retrieval)

    def learn(self, index: Index, split: Split) -> None:
        if split == "train":
            ids = index.table["target"].unique().to_pylist() if len(index) else []
            self._learn_ids(sorted(ids), index)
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
            load_split(self, data, "train").require_usable(data.max_rejected)
        return self.saved.document_ids

    def _learn_ids(self, ids: list[str], index: Index) -> None:
        self.saved = replace(self.saved, document_ids=ids)
        index.facts["documents"] = len(ids)
        spelt: dict[tuple[int, ...], str] = {}
        for name, tokens in zip(ids, self.pair_tokenizer.tokenizer.encode(ids), strict=True):
            if (twin := spelt.setdefault(tuple(tokens), name)) != name:
                problem = f"the ids {twin!r} and {name!r} are the same tokens to this model"
            elif len(tokens) >= self.pair_tokenizer.limits["target"]:
                problem = f"the id {name!r} is longer than text.max_target_tokens"
            elif self.pair_tokenizer.end in tokens:
                problem = f"the id {name!r} holds the model's end token"
            else:
                continue
            index.problems.append(f"{index.path}: {problem}. Number the documents instead.")
            return

    def tally(self, targets: list[Any], predictions: list[Any]) -> dict[str, Tally]:
        return ranking_tallies(targets, predictions)

    def remarks(self, predictions: list[Any]) -> list[str]:
        return []

    def network(self) -> Network:
        from whisper_ray.tasks.text.network import RetrievalNetwork

        ids = self.saved.document_ids
        trie = build_trie(ids, self.pair_tokenizer.tokenizer.encode(ids), self.pair_tokenizer.end)
        return RetrievalNetwork(
            self.model, self.spec.network, self.pair_tokenizer, self.saved, trie
        )
