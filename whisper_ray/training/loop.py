"""The one training loop. It knows nothing of Ray, so it also runs in a bare process."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from whisper_ray.data.feed import Streams
from whisper_ray.training.beginning import require_shared_output, restore, start_engine
from whisper_ray.training.ending import save_and_score
from whisper_ray.training.evaluation import use_model
from whisper_ray.training.events import Phase, Report, begin
from whisper_ray.training.examiner import Examiner
from whisper_ray.training.job import Job, TrainingJob
from whisper_ray.training.shards import ShardWriter
from whisper_ray.training.stepper import Stepper
from whisper_ray.training.world import World


def run(
    job: Job,
    world: World,
    streams: Streams,
    report: Report,
    goes_on: Callable[[int], bool] = lambda step: True,
) -> None:
    """One rank's part of a job. `goes_on` is asked after each of its `pauses`."""
    if not isinstance(job, TrainingJob):
        return use_model(job, world, streams, report)
    require_shared_output(job)
    announce = world.from_leader(report)
    with ExitStack() as stack:
        updates = streams(job.training, job.steps_left, world.rank, world.size)
        stack.callback(updates.close)
        engine = stack.enter_context(closing(start_engine(job, world, announce)))
        if job.resume_from:
            restore(engine, job.resume_from, world, announce)
        stepper = Stepper(job, world, engine, updates, report)
        examiner = Examiner(job, world, streams, report)
        checkpoints = ShardWriter(job, world, report)
        stack.callback(checkpoints.wait)

        step = job.steps_done
        examiner.evaluate_if_due(engine, step)  # the base model, or one that was cut short
        begin(announce, Phase.TRAINING, job.steps)
        while step < job.steps and not examiner.standings.out_of_patience:
            if step in job.pauses and not goes_on(step):
                return None
            step += 1
            stepper.take(step)
            stopping = world.agrees_to_stop()
            if stopping or checkpoints.due(step):
                checkpoints.save(engine, step)
            if stopping:
                return None
            if examiner.evaluate_if_due(engine, step):
                begin(announce, Phase.TRAINING, job.steps)
        return save_and_score(job, world, engine, examiner, step, announce)
