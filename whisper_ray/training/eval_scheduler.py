"""A training run's evaluations: when each is due, which weights it gets, and the best so far."""

from dataclasses import replace

from transformers import PreTrainedModel

from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import local_copy
from whisper_ray.runs.events import Entered, Phase, Report
from whisper_ray.tasks.adapters import blended
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine
from whisper_ray.training.evaluation import Evaluator
from whisper_ray.training.startup import base_model

_LONG_RUN = 20  # examples trained, for each one held out


class EvalScheduler:
    def __init__(
        self, job: TrainingJob, context: DistributedContext, streams: Streams, report: Report
    ) -> None:
        self.history = job.history
        self._job, self._evaluator = job, None
        self._announce = context.from_leader(report)
        if job.evaluation:
            self._evaluator = Evaluator(
                job.evaluation,
                job.network,
                job.layout,
                context,
                streams,
                report,
                sample=job.eval.sample,
            )

    def evaluate_if_due(self, engine: Engine, step: int) -> bool:
        evaluator, job = self._evaluator, self._job
        due = job.evaluates_after(step) if step else not job.has_baseline
        if not evaluator or not due or step in self.history.scores:
            return False
        self._announce(Entered(Phase.EVALUATING))
        release_freed_memory()
        model = self._model(evaluator, engine, is_blended=step > 0)
        if step:
            metrics = evaluator.evaluate(model, step, "interim", f"Evaluating update {step}")
            self.history = self.history.with_scores(step, metrics)
        else:
            evaluator.evaluate(model, 0, "baseline", "Evaluating the base model")
        del model
        release_freed_memory()
        return True

    def evaluate_unblended(self, engine: Engine, step: int) -> None:
        """Shows what the blend costs, in a run so long that one more evaluation is cheap."""
        job, evaluator = self._job, self._evaluator
        if not evaluator or job.task.trainable(job.task.spec).blend == 1:
            return
        if step * job.training.schedule.batch_size >= _LONG_RUN * len(evaluator.feed.index):
            self._announce(Entered(Phase.EVALUATING))
            model = self._model(evaluator, engine, is_blended=False)
            evaluator.evaluate(model, step, "unblended", "Evaluating without skills.blend")

    def _model(self, evaluator: Evaluator, engine: Engine, is_blended: bool) -> PreTrainedModel:
        job = self._job
        spec = job.task.trainable(job.task.spec)
        spec = spec if is_blended else replace(spec, blend=1)
        # Generation hangs on sharded weights, because ranks write different lengths.
        if not (engine.shards_weights or job.layout.eval_on_host or spec.blend < 1):
            return engine.model
        start = (model := base_model(job)).get_parameter
        tuned = ((name, blended(name, start(name), w, spec)) for name, w in engine.weights())
        return evaluator.placement.model(model, tuned)

    def evaluate_saved(self, step: int) -> None:
        if evaluator := self._evaluator:
            self._announce(Entered(Phase.EVALUATING))
            with local_copy(self._job.folder.model, self._job.start) as folder:
                saved = evaluator.placement.model(evaluator.network.load(folder))
                evaluator.evaluate(saved, step, "final", "Evaluating the saved model")
