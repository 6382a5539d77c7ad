"""From `data.train` and `data.eval` to the two indexes: finds each corpus, and joins them."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import pyarrow as pa

from whisper_ray.config import DataConfig
from whisper_ray.config.data import Corpus
from whisper_ray.data import splits
from whisper_ray.data.exclusions import without_excluded
from whisper_ray.data.held_out import kept_apart
from whisper_ray.data.index import Index, Unaligned, fingerprint_of, joined
from whisper_ray.data.readers.files.listing import is_pattern
from whisper_ray.data.types import OnRows, Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, locate

OnCorpus = Callable[[Location], OnRows]
Align = Callable[[list[Unaligned]], None]


class Indexer(Protocol):
    """The part of a `Task` that reads corpora."""

    @property
    def ranks_documents(self) -> bool: ...

    def index(self, path: Location, split: Split, on_rows: OnRows, data: DataConfig) -> Index: ...

    def learn(self, index: Index, split: Split) -> None: ...

    def fit_vocabulary(self, training: Index) -> bool: ...


def load_splits(
    task: Indexer,
    data: DataConfig,
    on_corpus: OnCorpus = lambda path: None,
    by_path: bool = False,
    align: Align | None = None,
    aligns_anew: bool = False,
) -> tuple[Index, Index | None]:
    """`by_path` is for a run that began by telling clips apart so, and by leaving overlap in."""
    if data.eval and data.eval_share:
        raise UserError("data.eval_share takes the place of data.eval. Unset one of them.")
    if data.eval and data.split:
        raise UserError("data.split would be both splits. Set data.train.split or data.eval.split.")
    if data.eval_share and task.ranks_documents:
        raise UserError("data.eval_share would hold out documents. Give queries as data.eval.")
    first = data.model_copy(update={"prepared": None}) if align and aligns_anew else data
    whole = load_split(task, first, "train", on_corpus, by_path)
    if whole.unaligned and align:
        align(whole.unaligned)
        whole = load_split(task, data, "train", on_corpus, by_path)
    if task.fit_vocabulary(whole):
        whole = load_split(task, data, "train", on_corpus, by_path)
    given = held_out = load_split(task, data, "eval", on_corpus, by_path) if data.eval else None
    training = splits.filtered(whole, data)
    if data.exclude:
        training = without_excluded(training, locate(data.exclude))
    if data.eval_share and len(training) and not training.unaligned:
        training, held_out = splits.split_off(training, data.eval_share, data.split_seed)
    kinds = [("path" if kind == "audio" else kind) for kind in data.drop_overlap or []]
    if held_out and data.drop_overlap != [] and not by_path:
        training, held_out = kept_apart(training, held_out, data.split_seed, task.ranks_documents)
    training = splits.without_overlap(training, held_out, kinds)
    if held_out is not None and held_out is not given:
        task.learn(held_out, "eval")
    if training is not whole:
        task.learn(training, "train")
    for index in filter(None, (training, held_out)):
        index.notes = list(dict.fromkeys(index.notes))
        index.problems = list(dict.fromkeys(index.problems))
    return training, held_out


def load_split(
    task: Indexer,
    data: DataConfig,
    split: Split,
    on_corpus: OnCorpus = lambda path: None,
    by_path: bool = False,
) -> Index:
    corpora = require_corpora(data, split)
    weights = tuple(corpus.weight for corpus, _ in corpora if corpus.weight)
    if weights and (split != "train" or len(weights) < len(corpora)):
        raise UserError(f"data.{split}: give a weight to every training corpus, or to none.")
    paths = [corpus_path(corpus.path, split) for corpus, _ in corpora]
    indexes = [
        task.index(path, split, on_corpus(path), own)
        for path, (_, own) in zip(paths, corpora, strict=True)
    ]
    if split == "eval":
        indexes = list(map(splits.without_model_labels, indexes))
    if len(indexes) == 1:
        return indexes[0]
    index = _join(indexes, weights, data.max_rejected)
    if len(index) and (split != "input" or index.has("audio")):  # each line needs its prediction
        alike = ("path" if by_path or split == "input" else "audio", "target")
        corpus, first = index.column("corpus"), splits.first_alike(index, alike)
        index = index.without(corpus[first] < corpus, "duplicate", "is in an earlier corpus too")
    task.learn(index, split)
    return index


def require_corpora(data: DataConfig, split: Split) -> list[tuple[Corpus, DataConfig]]:
    if not (corpora := data.corpora(split)):
        raise UserError(f"Set data.{split} to a corpus: a table, or a folder that holds one.")
    return corpora


def _join(indexes: list[Index], weights: tuple[float, ...], max_rejected: float) -> Index:
    tables, rejects, notes, problems = [], [], [], []
    facts: dict[str, Any] = {"corpora": []}
    for number, index in enumerate(indexes):
        try:  # one by one, or a small corpus could be lost whole beside a large one
            index.require_usable(max_rejected, or_unaligned=True)
        except UserError as error:
            problems.append(str(error))
        name = pa.repeat(pa.scalar(str(index.path), pa.large_string()), len(index))
        table = index.table if index.has("file") else index.table.append_column("file", name)
        if len(index):
            tables.append(table.append_column("corpus", pa.repeat(number, len(index))))
        rejects += [r._replace(file=r.file or str(index.path)) for r in index.rejects]
        notes += index.notes
        facts["corpora"].append({k: v for k, v in index.report().items() if k != "rejects"})
    fingerprint = fingerprint_of(weights, *(index.fingerprint for index in indexes))
    whole = Index(indexes[0].path, joined(tables), rejects, fingerprint, facts, notes, problems)
    return replace(
        whole,
        weights=weights,
        unaligned=[rows for index in indexes for rows in index.unaligned],
        prepared=[file for index in indexes for file in index.prepared],
    )


def corpus_path(name: str, split: str) -> Location:
    path = locate(name)
    try:
        if isinstance(path, RemotePath) and path.scheme == "hf":
            path = _pinned(path, split)
        if path.exists() or is_pattern(path):
            return path
    except OSError as error:
        raise UserError(
            f"data.{split}={name} cannot be reached: {error}\nCheck the URI and credentials."
        ) from None
    raise UserError(f"data.{split}={name} does not exist. Check the path.")


def _pinned(path: RemotePath, split: str) -> RemotePath:
    """To one commit, so that a push in mid-run cannot move the bytes that the index points at."""
    from huggingface_hub import dataset_info

    if not (parts := re.fullmatch(r"datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(/.*)?", path.key)):
        raise UserError(f"data.{split}={path}: write hf://datasets/OWNER/NAME.")
    name, revision, inside = parts.groups("")
    try:
        commit = dataset_info(name, revision=revision.replace("~", "refs/convert/") or None).sha
    except Exception as error:  # of the network's client, or the Hub's
        raise UserError(
            f"data.{split}={name} does not exist here, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}).\nCheck the name. A gated dataset needs `hf auth login`."
        ) from None
    return replace(path, key=f"datasets/{name}@{commit}{inside}")
