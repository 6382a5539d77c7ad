"""Intervals, comparisons and breakdowns of one evaluation."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.index import Index
from whisper_ray.metrics import LOWER_IS_BETTER, Tally
from whisper_ray.metrics.normalisers import words_of
from whisper_ray.reporting import words
from whisper_ray.tasks.base import Task

_RESAMPLES = 1000
_FEWEST_ROWS = 10  # for a verdict
_SECONDS, _TOKENS = (3, 6, 12, 30), (16, 32, 64, 128, 256)


class Analysis:
    def __init__(
        self, task: Task, index: Index, predictions: list[dict[str, Any]], metric: str | None = None
    ) -> None:
        """`predictions` follow the index, and lack any row that could not be decoded."""
        self.task, self.index, self.rows = task, index, []
        examples = iter(index.table.to_pylist())
        for row in predictions:
            example = next(e for e in examples if (e["line"], e["id"]) == (row["line"], row["id"]))
            self.rows.append(example | row)
        self.tallies = task.tally_rows(self.rows)
        self.metric = metric if metric in self.tallies else task.metric

    def summary(self) -> dict[str, Any]:
        found = {"metric": self.metric, "intervals": self.intervals, "by": self.breakdown}
        if self.task.ranks_documents:
            return found
        faults = Counter(self.faults)
        return found | {"looping": faults["looping"], "invented": faults["invented"]}

    @cached_property
    def intervals(self) -> dict[str, list[float]]:
        tallies = self.tallies if len(self.rows) > 1 else {}
        return {name: _interval(_resampled(tally)) for name, tally in tallies.items()}

    def differences_from(self, other: "Analysis") -> dict[str, dict[str, Any]]:
        """Both are scored on the same resamples of the rows that both have."""
        theirs = {key: at for at, key in enumerate(other._keys())}
        pairs = np.array(
            [(at, theirs[key]) for at, key in enumerate(self._keys()) if key in theirs]
        )
        differences = {}
        for name in self.tallies if len(pairs) else ():
            a, b = (
                side.tallies[name]._replace(rows=side.tallies[name].rows[chosen])
                for side, chosen in zip((self, other), pairs.T, strict=True)
            )
            low, high = _interval(_resampled(a) - _resampled(b))
            is_better = (high < 0) == (name in LOWER_IS_BETTER)
            verdict = "better" if is_better else "worse"
            if low <= 0 <= high or len(pairs) < _FEWEST_ROWS:
                verdict = "not clearly different"
            differences[name] = {
                "value": a.score() - b.score(),
                "interval": [low, high],
                "verdict": verdict,
            }
        return differences

    def _keys(self) -> list[tuple[Any, ...]]:
        return [(row.get("file"), row["line"], row["id"], str(row["target"])) for row in self.rows]

    @cached_property
    def breakdown(self) -> dict[str, list[dict[str, Any]]]:
        """Lengths are in order, and the others worst first. What does not vary is left out."""
        is_speech, sign = self.index.has("audio"), -1 if self.metric in LOWER_IS_BETTER else 1
        edges, unit = (_SECONDS, "s") if is_speech else (_TOKENS, "tokens")
        names = [f"{low}-{high} {unit}" for low, high in zip((0, *edges), edges, strict=False)]
        names.append(f"{edges[-1]}+ {unit}")
        lengths = [row["length"] / (SAMPLE_RATE if is_speech else 1) for row in self.rows]
        labels = {
            kind: [row.get(kind) or "unknown" for row in self.rows]
            for kind in ("speaker", "language")
        }
        labels["length"] = [names[at] for at in np.searchsorted(edges, lengths)]
        found = {}
        for kind, of_rows in labels.items():
            members = defaultdict(list)
            for at, label in enumerate(of_rows):
                members[label].append(at)
            groups: list[dict[str, Any]] = [
                {
                    "name": name,
                    "examples": len(rows),
                    "metrics": {n: t.score(rows) for n, t in self.tallies.items()},
                }
                for name, rows in members.items()
            ]
            groups.sort(key=lambda group: sign * group["metrics"][self.metric])
            if kind == "length":
                groups.sort(key=lambda group: names.index(group["name"]))
            if len(groups) > 1:
                found[kind] = groups
        return found

    @cached_property
    def worded(self) -> list[tuple[list[str], list[str]]]:
        """Each row's target and prediction, as the words that are compared."""
        return [(words_of(a), words_of(b)) for a, b in map(self.task.compared, self.rows)]

    @cached_property
    def faults(self) -> list[str | None]:
        is_literal = self.task.metric == "cer"  # a translation is free to add words
        return [words.fault_of(target, written, is_literal) for target, written in self.worded]

    def worst(self, count: int) -> list[int]:
        """By their share of the errors, or else by their own score."""
        tally = self.tallies[self.metric]
        if self.metric in LOWER_IS_BETTER:
            badness = tally.rows[:, 0]
        else:
            scores = np.array([tally.score([at]) for at in range(len(self.rows))])
            badness = (100 if self.metric in ("chrf", "bleu") else 1) - scores
        return [int(at) for at in np.argsort(-badness, kind="stable")[:count] if badness[at] > 1e-9]


def _resampled(tally: Tally) -> np.ndarray:
    random, count = np.random.RandomState(0), len(tally.rows)
    draws = (
        np.bincount(random.randint(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    return np.array([tally.of_sums(times @ tally.rows) for times in draws])


def _interval(scores: np.ndarray) -> list[float]:
    return list(np.percentile(scores, [2.5, 97.5]).tolist())
