"""Scores a model by real generation, spread over the workers. Only strings and counts are kept."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.job.feeds import EvaluationFeed, PartJoiner, Streams
from whisper_ray.job.jobs import Job, PredictionJob
from whisper_ray.metrics import scores_of
from whisper_ray.planner.layout import Layout
from whisper_ray.runs.events import Began, Generated, Occasion, Predicted, Report, Scored, Skipped
from whisper_ray.tasks.base import Batch, Network, Part
from whisper_ray.tasks.few_rows import favour_few_rows
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DTYPES, DistributedContext, on_host

T = TypeVar("T")
_Made = tuple[int, Part, dict[str, Any]]  # an example's position, and what was made of one part

_KEPT = ("line", "id", "target", "prediction", "confidence", "segments", "ranking", "warning")
_WARNINGS_SHOWN = 5


@dataclass(frozen=True)
class Placement:
    """Where a model generates, and in what precision."""

    layout: Layout
    context: DistributedContext

    def model(
        self, mapped: PreTrainedModel, trained: Iterable[tuple[str, Tensor]] = ()
    ) -> PreTrainedModel:
        """Brings a mapped model to where it will generate, one weight at a time."""
        device = torch.device("cpu") if self.layout.eval_on_host else self.context.device
        dtype = DTYPES[self.layout.eval_precision]
        for name, weight in trained:
            mapped.get_parameter(name).data = weight.to(device, dtype, copy=True)
        for parameter in mapped.parameters():
            parameter.data = parameter.data.to(device, dtype).contiguous()
        favour_few_rows(mapped)
        return mapped

    def batches(self, batches: list[Batch]) -> Iterator[Batch]:
        return (
            map(on_host, batches) if self.layout.eval_on_host else self.context.on_device(batches)
        )


@dataclass(frozen=True)
class Evaluator:
    feed: EvaluationFeed
    network: Network
    layout: Layout
    context: DistributedContext
    streams: Streams
    report: Report
    split: Split = "eval"
    sample: int | None = None
    """The rows of an evaluation between updates. None: all."""

    @property
    def placement(self) -> Placement:
        return Placement(self.layout, self.context)

    def evaluate(
        self, model: PreTrainedModel, step: int, occasion: Occasion, title: str
    ) -> dict[str, float]:
        """Every rank calls this, with a plain model: ranks generate at their own pace."""
        started, feed = time.perf_counter(), self.feed
        if occasion == "interim" and self.sample:
            feed = feed.sample(self.sample)
        if self.context.is_leader:
            self.report(Began(title, feed.size))
        self.context.barrier()
        was_training = model.training
        mine = self._predict(model.eval(), feed)
        model.train(was_training)

        with self.context.busy_with("waiting for the other workers to finish evaluating"):
            predictions, losses, tokens = zip(*self.context.gather(mine), strict=True)
        metrics: dict[str, float] = {}
        if self.context.is_leader:
            rows = _in_table_order(feed, _joined(feed, chain(*predictions)))
            metrics = {"loss": sum(losses) / sum(tokens)} if sum(tokens) else {}
            metrics |= scores_of(feed.task.tally_rows(rows))
            remarks = feed.task.remarks([row["prediction"] for row in rows]) + _counted(rows)
            keys = [key for key in _KEPT if any(key in row for row in rows)]
            kept = [{key: row.get(key) for key in keys} for row in rows]
            seconds, whole = time.perf_counter() - started, len(feed.index) == len(self.feed.index)
            self.report(Scored(step, occasion, whole, metrics, kept, remarks, seconds))
        return self.context.of_leader(metrics)

    def infer(self, model: PreTrainedModel) -> None:
        """Sends each batch's predictions to the driver as it goes."""
        if self.context.is_leader:
            self.report(Began("Predicting", self.feed.size))
        self.context.barrier()
        for batch, rows in self._each(self.feed, partial(self.network.infer, model.eval())):
            for at, warning in batch.warnings.items():
                rows[at]["warning"] = warning
            self.report(Predicted(batch.lines, rows, batch.part))

    def _predict(
        self, model: PreTrainedModel, feed: EvaluationFeed
    ) -> tuple[list[_Made], float, int]:
        predictions: list[_Made] = []
        loss, tokens = 0.0, 0
        for batch, (written, summed_loss) in self._each(feed, partial(self.network.predict, model)):
            for at, (line, prediction) in enumerate(zip(batch.lines, written, strict=True)):
                warning = {"warning": batch.warnings[at]} if at in batch.warnings else {}
                row = batch.details.get(at, {}) | {"text": prediction} | warning
                predictions.append((line, batch.part, row))
            loss, tokens = loss + summed_loss, tokens + batch.tokens
        return predictions, loss, tokens

    def _each(
        self, feed: EvaluationFeed, compute: Callable[[Batch], T]
    ) -> Iterator[tuple[Batch, T]]:
        for batch in self._batches(feed):
            for skip in batch.skipped:
                self.report(Skipped(self.split, skip))
            if batch.lines:
                busy_with = self.context.busy_with(
                    f"generating for row {batch.lines[0] + 1} of data.{self.split}"
                )
                with busy_with, torch.no_grad():
                    result = compute(batch)
                if batch.part.of > 1:  # each part's tensors have other sizes, and leave holes
                    release_freed_memory()
                yield batch, result
            self.report(Generated(len(batch.lines) + len(batch.skipped)))

    def _batches(self, feed: EvaluationFeed) -> Iterator[Batch]:
        rank, ranks = self.context.rank, self.context.size
        for batches in self.streams(feed, range(rank, len(feed), ranks), rank, ranks):
            yield from self.placement.batches(batches)


def use_model(job: Job, context: DistributedContext, streams: Streams, report: Report) -> None:
    """One rank's part of a job that trains nothing."""
    assert job.evaluation is not None
    split: Split = "input" if isinstance(job, PredictionJob) else "eval"
    evaluator = Evaluator(job.evaluation, job.network, job.layout, context, streams, report, split)
    model = evaluator.placement.model(job.network.load(job.task.model.folder_with_weights()))
    if split == "input":
        evaluator.infer(model)
    else:
        evaluator.evaluate(model, 0, "final", "Evaluating")


def _joined(feed: EvaluationFeed, made: Iterable[_Made]) -> dict[int, Any]:
    """By position. An example that lost a part was reported as skipped."""
    joiner = PartJoiner(feed.task)
    rows = ((position, joiner.add(position, part, row)) for position, part, row in made)
    return {position: row | {"prediction": row["text"]} for position, row in rows if row}


def _in_table_order(feed: EvaluationFeed, predictions: dict[int, Any]) -> list[dict[str, Any]]:
    if not predictions:
        raise UserError(f"{feed.index.path}: none of its audio could be decoded. Copy it again.")
    names = filter(feed.index.has, ("line", "id", "target", "language", "translate"))
    rows = feed.index.table.select(list(names)).to_pylist()
    return [predictions[at] | rows[at] for at in sorted(predictions)]


def _counted(rows: list[dict[str, Any]]) -> list[str]:
    """The rows' commonest warnings, each with its count."""
    counts = Counter(row["warning"] for row in rows if "warning" in row)
    first = {row.get("warning"): row["line"] for row in reversed(rows)}
    shown = counts.most_common(_WARNINGS_SHOWN)
    remarks = [f"{n:,} of {len(rows):,} rows, from line {first[w]}: {w}" for w, n in shown]
    if others := counts.total() - sum(n for _, n in shown):
        remarks.append(f"{others:,} of {len(rows):,} rows have another `warning`.")
    return remarks
