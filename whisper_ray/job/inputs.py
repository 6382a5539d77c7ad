"""Indexes the corpora that a run needs, and says what was found."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from whisper_ray.config import Config, DataConfig
from whisper_ray.data import audit
from whisper_ray.data.corpora import OnCorpus, load_split, load_splits
from whisper_ray.data.held_out import without_trained
from whisper_ray.data.index import CHOSEN, Index, Unaligned
from whisper_ray.data.overlap import overlapping, shared_rows, spans_of
from whisper_ray.data.types import OnRows, Split
from whisper_ray.errors import UserError, counted
from whisper_ray.job.first_start import Identity, is_by_path, pinned
from whisper_ray.job.specs import task_of
from whisper_ray.job.trained_rows import read_trained_rows, run_of
from whisper_ray.locations import Location, locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder
from whisper_ray.tasks.base import Task


class Preparation(NamedTuple):
    """Steps that run a model, and so belong to the layers above."""

    align: Callable[[Config, Terminal, Sequence[Unaligned]], None]
    generate: Callable[[Config, Terminal, Index], Location] | None = None


@dataclass(frozen=True)
class JobInputs:
    """What a run learns from and is scored on, as its task has read it."""

    task: Task
    training: Index
    held_out: Index | None
    by_path: bool = False
    """See `load_splits`."""
    warnings: Sequence[str] = ()
    findings: Sequence[audit.Finding] | None = None
    """Of `training`, if it has been audited."""
    given: Index | None = None
    """`training` as it was read, before the task added examples of its own making."""

    @classmethod
    def load(
        cls,
        config: Config,
        terminal: Terminal,
        begun: Identity | None = None,
        preparation: Preparation | None = None,
    ) -> "JobInputs":
        """As the first start read them, if `begun` says that there was one."""
        task, by_path = task_of(pinned(config, begun)), is_by_path(begun)
        aligning = preparation and partial(preparation.align, pinned(config, begun), terminal)
        training, held_out = load_splits(
            task, config.data, announcing(terminal), by_path, aligning, aligns_anew=not begun
        )
        findings = accept(training, "train", config.data, terminal)
        if held_out is not None:
            earlier = [] if by_path else [run_of(task.model)]
            held_out = _untrained(held_out, earlier, config, terminal)
            accept(held_out, "eval", config.data, terminal)
        may_overlap = by_path or config.data.drop_overlap == []
        for warning in (warnings := _overlap(training, held_out) if may_overlap else []):
            terminal.warn(warning)
        queries = None
        if task.ranks_documents and config.retrieval.generator and preparation:
            queries = preparation.generate and preparation.generate(config, terminal, training)
        examples = task.examples_to_train_on(training, queries)
        if len(examples) != len(training):
            terminal.say(f"With the queries that are made of it, an epoch is {len(examples):,}.")
        return cls(task, examples, held_out, by_path, warnings, findings, training)

    @property
    def corpora(self) -> dict[str, Index | None]:
        return {"train": self.given or self.training, "eval": self.held_out}

    def paths(self) -> dict[str, list[Location]]:
        """What is read, by config key."""
        tables = {f"data.{split}": index.tables() for split, index in self.corpora.items() if index}
        return tables | {"model": [locate(self.task.model.name)]}

    def trained_spans(self) -> np.ndarray:
        """With those of the run that the base model came from."""
        return np.concatenate(
            [read_trained_rows(run_of(self.task.model)), spans_of(self.given or self.training)]
        )


def load_held_out(
    config: Config, task: Task, runs: Sequence[RunFolder | None], terminal: Terminal
) -> Index:
    """Without the rows that any of these runs was trained on."""
    if config.data.eval_share:
        training, index = load_splits(task, config.data, announcing(terminal))
        training.require_usable(config.data.max_rejected)
        if training.unaligned:
            raise UserError(
                "data.eval_share was taken of aligned recordings. Set data.prepared to the run's "
                "prepared/ folder, or set speech.align=false."
            )
        assert index is not None
    else:
        index = load_split(task, config.data, "eval", announcing(terminal))
    index = _untrained(index, runs, config, terminal)
    accept(index, "eval", config.data, terminal)
    return index


def _untrained(
    index: Index, runs: Sequence[RunFolder | None], config: Config, terminal: Terminal
) -> Index:
    for run in filter(None, runs):
        trained, whose = read_trained_rows(run), f"what {run.path} was trained on"
        if not len(trained):
            terminal.warn(
                f"There is no list of {whose}. Make sure that data.eval holds none of it."
            )
        elif config.data.drop_overlap != []:
            index = without_trained(index, trained, whose)
        elif count := int(overlapping(spans_of(index), trained).sum()):
            terminal.warn(f"{count:,} rows of data.eval are in {whose}, which flatters the scores.")
    return index


def load_input(config: Config, task: Task, terminal: Terminal) -> Index:
    index = load_split(task, config.data, "input", announcing(terminal))
    accept(index, "input", config.data, terminal)
    return index


def announcing(terminal: Terminal) -> OnCorpus:
    def announce(path: Location) -> OnRows:
        terminal.begin(f"Reading {path}")
        return terminal.count

    return announce


def accept(index: Index, split: Split, data: DataConfig, terminal: Terminal) -> list[audit.Finding]:
    index.require_usable(data.max_rejected)
    hours = f", {index.hours:.2f} hours" if index.hours else ""
    source = (
        f"{len(index.facts['corpora'])} corpora" if "corpora" in index.facts else index.path.name
    )
    terminal.say(f"data.{split}: {counted(len(index), 'example')}{hours}, from {source}")
    if split != "input":
        terminal.say(f"  the first: {index.sample()}")
    if chosen := Counter(reject.reason for reject in index.rejects if reject.reason in CHOSEN):
        terminal.say(f"  filtered out: {', '.join(f'{n:,} by {why}' for why, n in chosen.items())}")
    if faults := index.faults:
        where = f"{faults[0].file}, line" if faults[0].file else "Line"
        terminal.warn(
            f"{len(faults):,} more rows are left out. {where} {faults[0].line}: {faults[0].detail}."
        )
    for note in index.notes:
        terminal.warn(note)
    for finding in (findings := audit.findings(index) if split != "input" else []):
        if finding.rows.mean() > data.max_rejected:  # `check` lists the rarer ones
            terminal.warn(f"data.{split}: {finding.describe(index)['message']}")
    return findings


def _overlap(train: Index | None, eval: Index | None) -> list[str]:
    """A warning if evaluation rows are also training rows."""
    if not train or not eval or not (count := int(shared_rows(train, eval)[1].sum())):
        return []
    return [
        f"{count:,} of the {len(eval):,} rows of data.eval have their "
        f"{'audio' if eval.has('audio') else 'source'} in data.train too, so the scores flatter "
        "the model."
    ]
