"""The one training loop. It knows nothing of Ray, so it also runs in a bare process."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from whisper_ray.job.feeds import Streams
from whisper_ray.job.jobs import CheckupJob, Job, TrainingJob
from whisper_ray.runs.events import Entered, Phase, Report, Request, begin
from whisper_ray.training.checkpointer import ShardWriter
from whisper_ray.training.checkup import run_checkup
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.eval_scheduler import EvalScheduler
from whisper_ray.training.evaluation import use_model
from whisper_ray.training.final_model import save_and_score
from whisper_ray.training.skills import compare_skills
from whisper_ray.training.startup import calibrate, require_shared_output, restore, start_engine
from whisper_ray.training.stepper import Stepper


def run(
    job: Job | CheckupJob,
    context: DistributedContext,
    streams: Streams,
    report: Report,
    goes_on: Callable[[int], bool] = lambda step: True,
) -> None:
    """One rank's part of a job. `goes_on` is asked after each of its `pauses`."""
    if isinstance(job, CheckupJob):
        return run_checkup(job, context, streams, report)
    if not isinstance(job, TrainingJob):
        return use_model(job, context, streams, report)
    require_shared_output(job)
    announce = context.from_leader(report)
    with ExitStack() as stack:
        announce(Entered(Phase.LOADING))
        calibrated = calibrate(job, context, streams)  # first, since data tasks would slow it
        updates = streams(job.training, job.steps_left, context.rank, context.size)
        stack.callback(updates.close)
        engine = stack.enter_context(closing(start_engine(job, context, calibrated, announce)))
        if job.resume_from:
            restore(engine, job.resume_from, context, announce)
        stepper = Stepper(job, context, engine, updates, report)
        evaluations = EvalScheduler(job, context, streams, report)
        checkpoints = ShardWriter(job, context, report)
        stack.callback(checkpoints.wait)

        step = job.steps_done
        evaluations.evaluate_if_due(engine, step)  # the base model, or one that was cut short
        begin(announce, Phase.TRAINING, job.steps)
        while step < job.steps and not evaluations.history.out_of_patience:
            if step in job.pauses and not goes_on(step):
                return None
            step += 1
            stepper.take(step)
            request = context.agreed_request()
            if (request and job.checkpoint.keep) or checkpoints.due(step):
                checkpoints.save(engine, step)
            if request == Request.STOP:
                return None
            if evaluations.evaluate_if_due(engine, step):
                begin(announce, Phase.TRAINING, job.steps)
            if request:
                break
        save_and_score(job, context, engine, evaluations, step, announce)
        return compare_skills(job, context, streams, announce)
