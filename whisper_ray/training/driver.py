"""Carries a config through checks, a plan and workers to a result."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from whisper_ray.config import Config
from whisper_ray.data.index import Index
from whisper_ray.errors import Interrupted, UserError, counted, did_you_mean
from whisper_ray.planner import wording
from whisper_ray.storage import RunFolder, read_json, read_json_lines, require_apart
from whisper_ray.storage.sweep_folder import SweepFolder, clear_output
from whisper_ray.task import Task
from whisper_ray.terminal import Terminal
from whisper_ray.tracking import require_store, tracking_uri
from whisper_ray.training.checkpoint import Checkpoint, checkpoint_to_resume, committed_folders
from whisper_ray.training.directors import TrainingDirector
from whisper_ray.training.identity import as_begun, as_continued, earlier_passes, load_material
from whisper_ray.training.job import (
    TrainingJob,
    count_steps,
    with_task_defaults,
)
from whisper_ray.training.lasting import lasting_output
from whisper_ray.training.lock import locked
from whisper_ray.training.outcome import standings_in
from whisper_ray.training.publishing import send_what_is_missing
from whisper_ray.training.recorder import Recorder
from whisper_ray.training.survey import survey
from whisper_ray.training.workforce import Workforce


def train(config: Config, terminal: Terminal) -> dict[str, Any]:
    started = time.monotonic()
    if config.output is None:
        raise UserError("Set output to a folder for the run, as in output=runs/first.")
    folder = RunFolder(lasting_output(config, terminal.warn))
    sweep = SweepFolder(folder.path)
    if config.overwrite or not folder.is_finished():
        folder.require_free(but=sweep.own_names() if config.overwrite else ())
    begun = None if config.overwrite else (_worth_keeping(folder) or {}).get("identity")
    config = as_begun(config, begun)
    material = load_material(config, terminal, begun)
    require_apart(material.inputs(), folder.outputs() + sweep.outputs() * config.overwrite)
    task, training, held_out = material.task, material.training, material.held_out
    config = with_task_defaults(config, task)
    check_evaluation(config, task, held_out)
    if config.eval.between_updates and config.eval.keep_best and not config.checkpoint.keep:
        terminal.warn(
            "With checkpoint.keep=0 the model is the last update's, and not the one that scores "
            "best. Keep a checkpoint, or set eval.keep_best=false."
        )

    with locked(folder.path) as check_lock, ExitStack() as stack:
        steps, checkpoint = count_steps(config, training), None
        if record := None if config.overwrite else _worth_keeping(folder):
            config = as_continued(config, material, steps, record)
            if result := _finished(folder, config, held_out, steps, terminal):
                return result
            folder.require_free()
            checkpoint = _find_checkpoint(folder, terminal)
        workforce = Workforce(folder.log, terminal)

        def open_log() -> None:
            stack.enter_context(folder.files.growing(folder.log.name))
            stack.callback(workforce.close)

        terminal.begin("Measuring the hardware")
        hardware = survey(config, terminal.say)
        if not config.overwrite:
            open_log()
            workforce.start_early(config, hardware)
        terminal.begin("Planning")
        # Late, so that Ray's processes start while this imports transformers.
        from whisper_ray.training.planning import fetch, plan_for, require_room

        passes = earlier_passes(config, record) if record and checkpoint else None
        plan = plan_for(config, material, hardware, passes)
        report = plan.report(steps - (checkpoint.step if checkpoint else 0))
        require_room(report, config, folder, terminal)
        job = TrainingJob.of(plan.config, task, training, held_out, plan.budget.heaviest)
        job = replace(job, resume_from=checkpoint, has_room_to_spare=plan.has_room_to_spare)
        terminal.say(_describe(job, report))
        fetch(task, hardware, terminal)
        if config.overwrite:  # only now, so that a job that is refused leaves the old one
            require_store(tracking_uri(config, folder.path))
            clear_output(folder.path)
            open_log()

        with Recorder(job, report, material, terminal, check_lock) as recorder:
            director = TrainingDirector(job, recorder, terminal)
            try:
                workforce.run(director)
            except KeyboardInterrupt:
                raise Interrupted(_explain_stop(recorder.saved_step)) from None
            recorder.finish(time.monotonic() - started, director.restarts)
        return read_json(folder.result)


def _worth_keeping(folder: RunFolder) -> dict[str, Any] | None:
    """The run's record. One that left nothing to lose may start again with other settings."""
    record = folder.read_record()
    return (
        record if record and (folder.has_model() or committed_folders(folder.checkpoints)) else None
    )


def check_evaluation(
    config: Config, task: Task, held_out: Index | None, in_sweep: bool = False
) -> None:
    settings = config.eval
    if settings.patience and not ((settings.between_updates or in_sweep) and held_out):
        raise UserError("eval.patience counts evaluations. Set data.eval and eval.every too.")
    if held_out:
        targets = [example["target"] for example in held_out.examples([0])]
        known = ["loss", *task.score(targets, targets)]
        if settings.metric not in known:
            raise UserError(
                f"eval.metric={settings.metric} is not a score of task={task.name}."
                f"{did_you_mean(str(settings.metric), known)} Give one of {', '.join(known)}."
            )


def _finished(
    folder: RunFolder, config: Config, held_out: Index | None, steps: int, terminal: Terminal
) -> dict[str, Any] | None:
    """The stored result, if this config asks for nothing more."""
    if not folder.is_finished():
        return None
    result = read_json(folder.result)
    if result["steps"] < steps:
        if not standings_in(read_json_lines(folder.metrics), config, held_out).out_of_patience:
            return None
        terminal.say("Its score had stopped improving. To go on all the same, raise eval.patience.")
    terminal.say(f"{folder.path} holds this run, finished. It is left as it is.")
    send_what_is_missing(folder, config, "FINISHED", terminal.warn)
    adapter = str(folder.adapter) if config.lora.rank else None
    return read_json(folder.result) | {"model_dir": str(folder.model), "adapter_dir": adapter}


def _find_checkpoint(folder: RunFolder, terminal: Terminal) -> Checkpoint | None:
    terminal.begin("Verifying the newest checkpoint")
    checkpoint = checkpoint_to_resume(folder.checkpoints, terminal.warn)
    if not checkpoint and folder.is_finished():
        raise UserError(
            f"output={folder.path} is finished, and has no whole checkpoint to extend it from.\n"
            "Set overwrite=true to start again, or choose another output. With "
            f"model={folder.path}, a run in another output starts from its weights."
        )
    terminal.say(
        f"Resuming after update {checkpoint.step:,}."
        if checkpoint
        else "This run has no checkpoint, so it starts again."
    )
    return checkpoint


def _describe(job: TrainingJob, report: dict[str, Any]) -> str:
    train = job.config.train
    lines = [
        f"task={job.task.name}: {counted(job.steps, 'update')} of "
        f"{counted(train.batch_size, 'example')} at a learning rate of {train.learning_rate:g}",
        f"Plan: {wording.layout_line(report)}. It needs {wording.needs_line(report)}.",
        wording.time_line(report),
    ]
    return "\n".join(filter(None, lines))


def _explain_stop(saved_step: int) -> str:
    if not saved_step:
        return "Stopped, with no checkpoint."
    return f"Stopped. Update {saved_step:,} is saved: run the same command to go on from it."
