"""Indexes the corpora that a run needs, and says what was found."""

from collections import Counter
from dataclasses import dataclass

from whisper_ray.config import Config
from whisper_ray.data import audit, splits
from whisper_ray.data.corpora import OnCorpus, load_split, load_splits
from whisper_ray.data.index import CHOSEN, Index
from whisper_ray.errors import counted
from whisper_ray.locations import Location
from whisper_ray.task import OnRows, Split, Task
from whisper_ray.tasks import create_task
from whisper_ray.terminal import Terminal


@dataclass(frozen=True)
class Material:
    """What a run learns from and is scored on, as its task has read it."""

    task: Task
    training: Index
    held_out: Index | None

    @classmethod
    def load(cls, config: Config, terminal: Terminal) -> "Material":
        task = create_task(config)
        training, held_out = load_splits(task, config.data, announcing(terminal))
        _accept(training, "train", config, terminal)
        if held_out is not None:
            _accept(held_out, "eval", config, terminal)
        for warning in overlap(training, held_out):
            terminal.warn(warning)
        return cls(task, training, held_out)

    @property
    def corpora(self) -> dict[str, Index | None]:
        return {"train": self.training, "eval": self.held_out}


def load_held_out(config: Config, task: Task, terminal: Terminal) -> Index:
    if config.data.eval_share:
        training, index = load_splits(task, config.data, announcing(terminal))
        training.require_usable(config.data.max_rejected)
        assert index is not None
    else:
        index = load_split(task, config.data, "eval", announcing(terminal))
    _accept(index, "eval", config, terminal)
    return index


def load_input(config: Config, task: Task, terminal: Terminal) -> Index:
    _accept(
        index := load_split(task, config.data, "input", announcing(terminal)),
        "input",
        config,
        terminal,
    )
    return index


def announcing(terminal: Terminal) -> OnCorpus:
    def announce(path: Location) -> OnRows:
        terminal.begin(f"Reading {path}")
        return terminal.count

    return announce


def _accept(index: Index, split: Split, config: Config, terminal: Terminal) -> None:
    index.require_usable(config.data.max_rejected)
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
    for finding in audit.findings(index) if split != "input" else ():
        if finding.rows.mean() > config.data.max_rejected:  # `check` lists the rarer ones
            terminal.warn(f"data.{split}: {finding.describe(index)['message']}")


def overlap(train: Index | None, eval: Index | None) -> list[str]:
    """A warning if evaluation rows are also training rows."""
    if not train or not eval or not (count := int(splits.shared(eval, train, "audio").sum())):
        return []
    return [
        f"{count:,} of the {len(eval):,} rows of data.eval have their "
        f"{'audio' if eval.has('audio') else 'source'} in data.train too, so the scores flatter "
        "the model."
    ]
