"""A training run's evaluations: when each is due, which weights it gets, and the best so far."""

from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.locations import local_copy
from whisper_ray.runs.events import Entered, Phase, Report
from whisper_ray.training.allocator import release_freed_memory
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine
from whisper_ray.training.evaluation import Evaluator
from whisper_ray.training.startup import base_model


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
        model = engine.model
        # Generation hangs on sharded weights, because ranks write different lengths.
        if engine.shards_weights or job.layout.eval_on_host:
            model = evaluator.place(base_model(job), engine.weights())
        if step:
            metrics = evaluator.evaluate(model, step, "interim", f"Evaluating update {step}")
            self.history = self.history.with_scores(step, metrics)
        else:
            evaluator.evaluate(model, 0, "baseline", "Evaluating the base model")
        del model
        release_freed_memory()
        return True

    def evaluate_saved(self, step: int) -> None:
        if evaluator := self._evaluator:
            self._announce(Entered(Phase.EVALUATING))
            with local_copy(self._job.folder.model, self._job.start) as folder:
                saved = evaluator.place(evaluator.network.load(folder))
                evaluator.evaluate(saved, step, "final", "Evaluating the saved model")
