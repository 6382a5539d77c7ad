"""Takes one update from the stream to the engine, and reports on it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from whisper_ray.errors import Diverged, RunError
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.runs.events import Report, Skipped, Stepped
from whisper_ray.tasks.base import Update
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine

NON_FINITE_PATIENCE = 3  # updates in a row; fp16 can recover from one


@dataclass
class Stepper:
    job: TrainingJob
    context: DistributedContext
    engine: Engine
    updates: Iterator[Update]
    report: Report
    _non_finite: int = 0

    def take(self, step: int) -> None:
        context, started = self.context, time.perf_counter()
        with context.busy_with(f"waiting for the data of update {step}"):
            update = self._receive(step)
        waited = time.perf_counter() - started
        rate = self.job.optimizer.learning_rate(step, self.job.steps)
        with context.busy_with(f"computing update {step}"):
            loss, tokens, examples = self.engine.apply(update, rate)
        seconds, passes = time.perf_counter() - started, len(update.passes)
        waited, making = context.most(waited, update.seconds)  # one rank's wait holds up all
        if context.is_leader:
            counts, times = (examples, tokens, passes), (seconds, min(waited, seconds))
            state = (self.engine.loss_scale, *context.gib_held())
            self.report(Stepped(step, loss, rate, *counts, *times, *state, making))
        self._require_finite(loss, step)

    def _receive(self, step: int) -> Update:
        update = next(self.updates)
        if update.step != step:
            raise RunError(f"The data stream sent update {update.step} in place of {step}.")
        for batch in update.passes:
            for skip in batch.skipped:
                self.report(Skipped("train", skip))
        return update

    def _require_finite(self, loss: float, step: int) -> None:
        self._non_finite = 0 if math.isfinite(loss) else self._non_finite + 1
        if self._non_finite == NON_FINITE_PATIENCE:
            raise Diverged(
                f"The loss has not been finite since update {step - self._non_finite + 1}.\n"
                "Lower train.learning_rate, or leave fp16, and start again with overwrite=true."
            )
