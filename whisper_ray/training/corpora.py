"""Indexes the corpora that a command needs, and says what was found."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow.compute

from whisper_ray.config import Config
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate
from whisper_ray.task import Split, Task
from whisper_ray.tasks import create_task, index_without_model
from whisper_ray.terminal import Terminal


def corpus_path(config: Config, split: Split) -> Location:
    path = getattr(config.data, split)
    if path is None:
        raise UserError(f"Set data.{split} to a corpus: a table, or a folder that holds one.")
    try:
        if locate(path).exists():
            return locate(path)
    except OSError as error:
        raise UserError(
            f"data.{split}={path} cannot be reached: {error}\nCheck the URI and credentials."
        ) from None
    raise UserError(f"data.{split}={path} does not exist. Check the path.")


def load_corpus(config: Config, task: Task, split: Split, terminal: Terminal) -> Index:
    path = corpus_path(config, split)
    terminal.begin(f"Reading {path}")
    index = task.index(path, split, terminal.count)
    index.require_usable(config.data.max_rejected)
    hours = f", {index.facts['hours']:.2f} hours" if "hours" in index.facts else ""
    terminal.say(f"data.{split}: {len(index):,} examples{hours}, from {index.path.name}")
    terminal.say(f"  the first: {index.sample()}")
    if index.rejects:
        first = index.rejects[0]
        terminal.warn(
            f"{len(index.rejects):,} more rows are left out. Line {first.line}: {first.detail}."
        )
    for note in index.notes:
        terminal.warn(note)
    return index


@dataclass(frozen=True)
class Material:
    """What a run learns from and is scored on, as its task has read it."""

    task: Task
    training: Index
    held_out: Index | None

    @classmethod
    def load(cls, config: Config, terminal: Terminal) -> "Material":
        task = create_task(config)
        training = load_corpus(config, task, "train", terminal)
        held_out = load_corpus(config, task, "eval", terminal) if config.data.eval else None
        for warning in overlap(training, held_out):
            terminal.warn(warning)
        return cls(task, training, held_out)

    @property
    def corpora(self) -> dict[str, Index | None]:
        return {"train": self.training, "eval": self.held_out}


def overlap(train: Index | None, eval: Index | None) -> list[str]:
    """A warning if evaluation rows are also training rows."""
    if not train or not eval:
        return []
    key = "audio" if "audio" in train.table.column_names else "source"
    if key not in eval.table.column_names:
        return []
    shared = pyarrow.compute.is_in(eval.table[key], train.table[key]).to_pylist().count(True)
    message = (
        f"{shared:,} of the {len(eval):,} rows of data.eval have their {key} in data.train too, "
        "so the scores flatter the model."
    )
    return [message] if shared else []


def check_corpora(config: Config, terminal: Terminal) -> dict[str, Any]:
    """The report on `data.train`, with `data.eval`'s under `eval`. Fails if `train` would."""
    splits: list[Split] = ["train"] if config.data.train or not config.data.eval else []
    splits += ["eval"] if config.data.eval else []
    paths = [corpus_path(config, split) for split in splits]
    indexer = create_task(config).index if config.model else partial(index_without_model, config)
    indexes = []
    for split, path in zip(splits, paths, strict=True):
        terminal.begin(f"Reading {path}")
        indexes.append(indexer(path, split, terminal.count))
    if len(indexes) == 2:
        indexes[1].notes += overlap(*indexes)
    first, *others = (index.report() for index in indexes)
    report = first | {"eval": others[0] if others else None}
    try:
        for index in indexes:
            index.require_usable(config.data.max_rejected)
    except UserError as error:
        raise UserError(str(error), report) from None
    return report
