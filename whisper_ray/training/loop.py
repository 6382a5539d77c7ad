"""The one training loop. It knows nothing of Ray, so it also runs in a bare process."""

import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.data.feed import Streams
from whisper_ray.errors import Diverged, RunError, UserError
from whisper_ray.locations import local_copy, with_retries
from whisper_ray.task import Update
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.blueprint import blueprint_for
from whisper_ray.training import shards
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.checkpoint import Checkpoint, checkpoint_folder, committed_checkpoint
from whisper_ray.training.engine import Engine, Read
from whisper_ray.training.evaluation import Evaluator, use_model
from whisper_ray.training.events import Began, Event, Report, Saved, Skipped, Stepped, Warned
from whisper_ray.training.export import save_model
from whisper_ray.training.job import Job, TrainingJob
from whisper_ray.training.world import World

NON_FINITE_PATIENCE = 3  # updates in a row; fp16 can recover from one


def run(
    job: Job,
    world: World,
    streams: Streams,
    report: Report,
    goes_on: Callable[[int], bool] = lambda step: True,
) -> None:
    """One rank's part of a job. `goes_on` is asked after each of its `pauses`."""
    if isinstance(job, TrainingJob):
        _Training(job, world, streams, report).run(goes_on)
    else:
        use_model(job, world, streams, report)


class _Training:
    def __init__(self, job: TrainingJob, world: World, streams: Streams, report: Report) -> None:
        self.job, self.world, self.streams, self.report = job, world, streams, report
        self.network = job.task.network()
        self.checkpoints = shards.ShardWriter(job, world, report)
        self.standings = job.standings
        self.evaluator: Evaluator | None = None
        if job.evaluation:
            self.evaluator = Evaluator(
                job.evaluation, self.network, job.config, world, streams, report
            )
        self._non_finite = 0

    def run(self, goes_on: Callable[[int], bool]) -> None:
        job, world = self.job, self.world
        self._require_shared_output()
        with closing(self.streams(job.training, job.steps_left, world.rank, world.size)) as updates:
            engine = self._start()
            try:
                if (last := self._train(engine, updates, goes_on)) is not None:
                    self._finish(engine, last)
            finally:
                self.checkpoints.wait()
                engine.close()

    def _train(
        self, engine: Engine, updates: Iterator[Update], goes_on: Callable[[int], bool]
    ) -> int | None:
        """The last step. None if the run was asked to stop."""
        job, step = self.job, self.job.steps_done
        self._evaluate_if_due(engine, step)  # the base model, or an evaluation that was cut short
        self._announce(Began("Training", job.steps))
        while step < job.steps and not self.standings.out_of_patience:
            if step in job.pauses and not goes_on(step):
                return None
            step += 1
            self._step(engine, updates, step)
            stopping = self.world.agrees_to_stop()
            if stopping or self.checkpoints.due(step):
                self.checkpoints.save(engine, step)
            if stopping:
                return None
            if self._evaluate_if_due(engine, step):
                self._announce(Began("Training", job.steps))
        return step

    def _step(self, engine: Engine, updates: Iterator[Update], step: int) -> None:
        started = time.perf_counter()
        with self.world.doing(f"waiting for the data of update {step}"):
            update = self._receive(updates, step)
        waited = time.perf_counter() - started
        rate = self.job.learning_rate(step)
        with self.world.doing(f"computing update {step}"):
            loss, tokens, examples = engine.apply(update, rate)
        seconds, passes = time.perf_counter() - started, len(update.passes)
        waited, making = self.world.most(waited, update.seconds)  # one rank's wait holds up all
        if self.world.leads:
            counts, times = (examples, tokens, passes), (seconds, min(waited, seconds))
            state = (engine.loss_scale, *self.world.gib_held())
            self.report(Stepped(step, loss, rate, *counts, *times, *state, making))

        self._non_finite = 0 if math.isfinite(loss) else self._non_finite + 1
        if self._non_finite == NON_FINITE_PATIENCE:
            raise Diverged(
                f"The loss has not been finite since update {step - self._non_finite + 1}.\n"
                "Lower train.learning_rate, or leave fp16, and start again in a new output."
            )

    def _start(self) -> Engine:
        job, checkpoint = self.job, self.job.resume_from
        read = shards.reader(checkpoint) if checkpoint else None
        with self.world.doing("loading weights and building the optimizer"):
            engine = Engine(
                self._base_model(), self.network, job.config, self.world, self._warn, read
            )
        self._announce(Began("Trying the heaviest pass"))
        blueprint = blueprint_for(job.task.model.read_json("config.json"), job.config)
        engine.rehearse(job.task.encode([]), blueprint.blank(job.heaviest))
        if checkpoint and read:
            self._announce(Began(f"Restoring update {checkpoint.step}"))
            engine.restore(read, checkpoint.counters)
        return engine

    def _receive(self, updates: Iterator[Update], step: int) -> Update:
        update = next(updates)
        if update.step != step:
            raise RunError(f"The data stream sent update {update.step} in place of {step}.")
        for batch in update.passes:
            for skip in batch.skipped:
                self.report(Skipped("train", skip))
        return update

    def _evaluate_if_due(self, engine: Engine, step: int) -> bool:
        evaluator, job = self.evaluator, self.job
        due = job.evaluates_after(step) if step else not job.has_baseline
        if not evaluator or not due or step in self.standings.scores:
            return False
        release_freed_memory()
        model = engine.model
        # Generation hangs on sharded weights, because ranks write different lengths.
        if engine.shards_weights or evaluator.on_host:
            model = evaluator.place(self._base_model(), engine.weights())
        if step:
            metrics = evaluator.evaluate(model, step, "interim", f"Evaluating update {step}")
            self.standings = self.standings.with_scores(step, metrics)
        else:
            evaluator.evaluate(model, 0, "baseline", "Evaluating the base model")
        del model
        release_freed_memory()
        return True

    def _finish(self, engine: Engine, last: int) -> None:
        job, started = self.job, time.perf_counter()
        self._announce(Began("Saving the model"))
        step = self._export(engine, last)
        engine.close()
        self.world.barrier()
        self._announce(Saved(step, time.perf_counter() - started))
        if evaluator := self.evaluator:
            with local_copy(job.folder.model, job.start) as folder:
                saved = evaluator.place(self.network.load(folder))
                evaluator.evaluate(saved, step, "final", "Evaluating the saved model")

    def _export(self, engine: Engine, last: int) -> int:
        """Returns the step whose weights are now in `model/`."""
        job = self.job
        step = (job.keeps_best and self.standings.best) or last
        if step == job.exported_step:
            return step
        folder = checkpoint_folder(job.folder.checkpoints, step)
        checkpoint = committed_checkpoint(folder) if step != last and self.world.leads else None
        if step != last and not self.world.gather(checkpoint is not None)[0]:
            step = last  # the result's warnings say so
        gathered = engine.weights() if step == last else iter(())
        if self.world.leads:
            read = _weights_in(checkpoint) if checkpoint else partial(_next, gathered)
            base = job.task.model.folder_with_weights()
            save_model(self.network, base, job.config, read, job.folder)
        for _ in gathered:  # every rank takes part in the gathering
            pass
        return step

    def _base_model(self) -> PreTrainedModel:
        model = self.network.load(self.job.task.model.folder_with_weights())
        adapt(model, self.job.config)
        return model

    def _require_shared_output(self) -> None:
        folder = self.job.folder
        record = with_retries(
            lambda: folder.record.exists() and folder.read_record(), folder.record
        )
        if not record or record.get("start") != self.job.start:
            raise UserError(
                f"The node {socket.gethostname()} cannot see output={folder.path}.\n"
                "Choose a URI, or a folder on storage that every node mounts."
            )

    def _warn(self, message: str) -> None:
        self._announce(Warned(message))

    def _announce(self, event: Event) -> None:
        if self.world.leads:
            self.report(event)


def _weights_in(checkpoint: Checkpoint) -> Read:
    read = shards.reader(checkpoint)
    return lambda name: read(f"weight/{name}")


def _next(weights: Iterator[tuple[str, Tensor]], wanted: str) -> Tensor:
    name, weight = next(weights)
    assert name == wanted
    return weight
