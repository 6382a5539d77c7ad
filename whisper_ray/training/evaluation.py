"""Scores a model by real generation, spread over the workers. Only strings and counts are kept."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.config import Config
from whisper_ray.data.feed import EvaluationFeed, Streams
from whisper_ray.errors import UserError
from whisper_ray.task import Batch, Network
from whisper_ray.training.events import Began, Generated, Occasion, Report, Scored, Skipped
from whisper_ray.training.world import DTYPES, World, on_host


@dataclass(frozen=True)
class Evaluator:
    feed: EvaluationFeed
    network: Network
    config: Config
    world: World
    streams: Streams
    report: Report

    @property
    def on_host(self) -> bool:
        return self.config.eval.on_host is True

    def place(
        self, mapped: PreTrainedModel, trained: Iterable[tuple[str, Tensor]] = ()
    ) -> PreTrainedModel:
        """Brings a mapped model to where it will generate, one weight at a time."""
        device = torch.device("cpu") if self.on_host else self.world.device
        dtype = torch.bfloat16 if self.on_host else DTYPES[self.config.train.precision]
        for name, weight in trained:
            mapped.get_parameter(name).data = weight.to(device, dtype, copy=True)
        for parameter in mapped.parameters():
            parameter.data = parameter.data.to(device, dtype).contiguous()
        return mapped

    def evaluate(
        self, model: PreTrainedModel, step: int, occasion: Occasion, title: str
    ) -> dict[str, float]:
        """Every rank calls this, with a plain model: ranks generate at their own pace."""
        started, feed = time.perf_counter(), self.feed
        if occasion == "interim" and self.config.eval.sample:
            feed = feed.sample(self.config.eval.sample)
        if self.world.leads:
            self.report(Began(title, len(feed.index)))
        self.world.barrier()
        was_training = model.training
        mine = self._predict(model.eval(), feed)
        model.train(was_training)

        with self.world.doing("waiting for the other workers to finish evaluating"):
            predictions, losses, tokens = zip(*self.world.gather(mine), strict=True)
        metrics: dict[str, float] = {}
        if self.world.leads:
            rows = _in_table_order(feed, {k: v for part in predictions for k, v in part.items()})
            task, written = feed.task, [row["prediction"] for row in rows]
            metrics = {"loss": sum(losses) / sum(tokens)} if sum(tokens) else {}
            metrics |= task.score([row["target"] for row in rows], written)
            seconds, whole = time.perf_counter() - started, len(feed.index) == len(self.feed.index)
            self.report(
                Scored(step, occasion, whole, metrics, rows, task.remarks(written), seconds)
            )
        return self.world.gather(metrics)[0]

    def _predict(
        self, model: PreTrainedModel, feed: EvaluationFeed
    ) -> tuple[dict[int, Any], float, int]:
        predictions: dict[int, Any] = {}
        loss, tokens = 0.0, 0
        precision = "fp32" if self.on_host else self.config.train.precision
        for batch in self._batches(feed):
            for skip in batch.skipped:
                self.report(Skipped("eval", skip))
            if batch.lines:
                doing = self.world.doing(f"generating for row {batch.lines[0] + 1} of data.eval")
                with doing, torch.no_grad(), self.world.autocast(precision):
                    written, summed_loss = self.network.predict(model, batch)
                predictions.update(zip(batch.lines, written, strict=True))
                loss, tokens = loss + summed_loss, tokens + batch.tokens
            self.report(Generated(len(batch.lines) + len(batch.skipped)))
        return predictions, loss, tokens

    def _batches(self, feed: EvaluationFeed) -> Iterator[Batch]:
        rank, ranks = self.world.rank, self.world.size
        for batches in self.streams(feed, range(rank, len(feed), ranks), rank, ranks):
            yield from map(on_host, batches) if self.on_host else self.world.on_device(batches)


def _in_table_order(feed: EvaluationFeed, predictions: dict[int, Any]) -> list[dict[str, Any]]:
    if not predictions:
        raise UserError(f"{feed.index.path}: none of its audio could be decoded. Copy it again.")
    rows = feed.index.table.select(["line", "id", "target"]).to_pylist()
    return [rows[at] | {"prediction": predictions[at]} for at in sorted(predictions)]
