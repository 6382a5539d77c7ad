"""A training run's evaluations: when each is due, which weights it gets, and the best so far."""

import json
from dataclasses import replace

import torch
import xxhash
from transformers import PreTrainedModel

from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import local_copy
from whisper_ray.runs.events import Entered, Event, Phase, Report, Scored
from whisper_ray.tasks.adapters import blended, unblended
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine
from whisper_ray.training.evaluation import Evaluator
from whisper_ray.training.startup import base_model

_LONG_RUN = 20  # examples trained, for each one held out
_NO_EFFECT = ("transformers_version", "_from_model_config")


class EvalScheduler:
    def __init__(
        self, job: TrainingJob, context: DistributedContext, streams: Streams, report: Report
    ) -> None:
        self.history = job.history
        self._job, self._evaluator = job, None
        self._context, self._report = context, report
        self._announce = context.from_leader(report)
        self._scored: dict[int, Scored] = {}
        self._digests: dict[int, int] = {}
        if job.evaluation:
            self._evaluator = Evaluator(
                job.evaluation,
                job.network,
                job.layout,
                context,
                streams,
                self._note,
                sample=job.eval.sample,
            )

    def _note(self, event: Event) -> None:
        if isinstance(event, Scored) and event.occasion == "interim" and event.is_whole:
            best = self.history.best
            self._scored = {k: v for k, v in self._scored.items() if k == best} | {
                event.step: event
            }
        self._report(event)

    def evaluate_if_due(self, engine: Engine, step: int) -> bool:
        evaluator, job = self._evaluator, self._job
        due = job.evaluates_after(step) if step else not job.has_baseline
        if not evaluator or not due or step in self.history.scores:
            return False
        self._announce(Entered(Phase.EVALUATING))
        release_freed_memory()
        model = self._model(evaluator, engine, step)
        if step:
            job.task.mark_as_tuned(model, step)
            metrics = evaluator.evaluate(model, step, "interim", f"Evaluating update {step}")
            self.history = self.history.with_scores(step, metrics)
            if step in self._scored:
                self._digests[step] = _digest(model)
        else:
            evaluator.evaluate(model, 0, "baseline", "Evaluating the base model")
        del model
        release_freed_memory()
        return True

    def _model(self, evaluator: Evaluator, engine: Engine, step: int) -> PreTrainedModel:
        job = self._job
        spec = job.task.trainable(job.task.spec)
        if job.layout.evaluates_in_place and not (step and spec.blend < 1):
            return engine.model
        start = (model := base_model(job)).get_parameter
        tuned = ((name, blended(name, start(name), w, spec.blend)) for name, w in engine.weights())
        return evaluator.placement.model(model, tuned)

    def evaluate_saved(self, step: int) -> None:
        if not (evaluator := self._evaluator):
            return
        self._announce(Entered(Phase.EVALUATING))
        job, place = self._job, evaluator.placement.model
        blend = job.task.trainable(job.task.spec).blend
        is_long = step * job.training.schedule.batch_size >= _LONG_RUN * len(evaluator.feed.index)
        with local_copy(job.folder.model, job.start) as folder:
            if blend < 1 and is_long:  # so that one more evaluation is cheap
                start = job.network.load(job.task.model.folder_with_weights()).get_parameter
                saved = (model := job.network.load(folder)).named_parameters()
                whole = ((name, unblended(name, start(name), w.data, blend)) for name, w in saved)
                evaluator.evaluate(
                    place(model, whole), step, "unblended", "Evaluating it unblended"
                )
                del model
            model = place(job.network.load(folder))
            is_scored = step in self._scored and self._digests[step] == _digest(model)
            if not self._context.of_leader(is_scored):
                evaluator.evaluate(model, step, "final", "Evaluating the saved model")
            elif is_scored:  # what was loaded again is, bit for bit, what has these scores
                self._report(replace(self._scored[step], occasion="final", seconds=0))


def _digest(model: PreTrainedModel) -> int:
    """Of all that decides what it writes."""
    settings = model.generation_config.to_diff_dict() | dict.fromkeys(_NO_EFFECT)
    digest = xxhash.xxh3_64(json.dumps(settings, sort_keys=True).encode())
    for weight in model.parameters():
        digest.update(weight.detach().flatten().view(torch.uint8).cpu().numpy())
    return digest.intdigest()
