"""The `train` verb: from a config, through checks, a plan and workers, to a result."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

from whisper_ray.callbacks import Callback
from whisper_ray.checkpoints.manifest import Checkpoint, checkpoint_to_resume, committed_folders
from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.commands.preflight import fetch, persistent_output, require_disk
from whisper_ray.commands.preparing import PREPARATION, preparing_in
from whisper_ray.config import Config, load_config
from whisper_ray.config.sources import settings_of
from whisper_ray.data.index import Index
from whisper_ray.errors import Interrupted, UserError, counted
from whisper_ray.job.first_start import as_begun, at_first_rate, pinned
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.job.resolve import check_evaluation, count_steps, resolve, with_task_defaults
from whisper_ray.launch.launcher import Launcher
from whisper_ray.launch.supervisor import TrainingSupervisor
from whisper_ray.reporting import plan_text
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.identity import earlier_passes, first_choices
from whisper_ray.runs.lock import locked
from whisper_ray.runs.outcome import history_in
from whisper_ray.runs.publishing import send_what_is_missing
from whisper_ray.runs.recorder import Recorder
from whisper_ray.storage import RunFolder, read_json, read_json_lines, require_apart
from whisper_ray.storage.sweep_folder import SweepFolder, clear_output
from whisper_ray.tasks import find_model
from whisper_ray.tracking import require_store, tracking_uri


def train(config: Config, terminal: Terminal, callback: Callback | None = None) -> dict[str, Any]:
    started = time.monotonic()
    if config.output is None:
        raise UserError("Set output to a folder for the run, as in output=runs/first.")
    folder = RunFolder(persistent_output(config, terminal.warn))
    sweep = SweepFolder(folder.path)
    if config.overwrite or not folder.is_finished():
        folder.require_free(but=sweep.own_names() if config.overwrite else ())
    begun = None if config.overwrite else (_worth_keeping(folder) or {}).get("identity")
    config = at_first_rate(as_begun(config, begun), begun)
    find_model(pinned(config, begun).model).require_whole()
    config = preparing_in(config, folder.path)
    inputs = JobInputs.load(config, terminal, begun, PREPARATION)
    require_apart(inputs.paths(), folder.outputs() + sweep.outputs() * config.overwrite)
    task, training, held_out = inputs.task, inputs.training, inputs.held_out
    config = with_task_defaults(config, inputs)
    check_evaluation(config.eval, inputs)
    if config.eval.between_updates and config.eval.keep_best and not config.checkpoint.keep:
        terminal.warn(
            "With checkpoint.keep=0 the model is the last update's, and not the one that scores "
            "best. Keep a checkpoint, or set eval.keep_best=false."
        )

    with locked(folder.path) as check_lock, ExitStack() as stack:
        steps, checkpoint = count_steps(config, training), None
        if record := None if config.overwrite else _worth_keeping(folder):
            config = load_config(config, first_choices(settings_of(config), inputs, steps, record))
            if result := _finished(folder, config, held_out, steps, terminal):
                return result
            folder.require_free()
            checkpoint = _find_checkpoint(folder, terminal)
        launcher = Launcher(folder.log, terminal)

        def open_log() -> None:
            stack.enter_context(folder.files.growing(folder.log.name))
            stack.callback(launcher.close)

        terminal.begin("Measuring the hardware")
        measure = partial(measure_hardware, config.device, config.workers, terminal.say)
        if config.overwrite:
            hardware = measure()
        else:
            open_log()
            hardware = measure(start_ray=launcher.start_ray_early)
            launcher.start_early(config.workers, hardware)
        terminal.begin("Planning")
        passes = earlier_passes(settings_of(config), record) if record and checkpoint else None
        job = resolve(config, inputs, hardware, checkpoint, passes)
        _require_room(job, config.train.check_memory, terminal)
        terminal.say(_describe(job))
        fetch(task, hardware, terminal)
        if config.overwrite:  # only now, so that a job that is refused leaves the old one
            require_store(tracking_uri(config.mlflow.uri, folder.path))
            clear_output(folder.path, training.prepared)
            open_log()

        with Recorder(job, inputs, terminal, check_lock) as recorder:
            supervisor = TrainingSupervisor(job, recorder, terminal, callback)
            try:
                launcher.run(supervisor)
            except KeyboardInterrupt:
                raise Interrupted(_explain_stop(recorder.saved_step)) from None
            recorder.finish(time.monotonic() - started, supervisor.restarts)
        return read_json(folder.result)


def _worth_keeping(folder: RunFolder) -> dict[str, Any] | None:
    """The run's record. One that left nothing to lose may start again with other settings."""
    record = folder.read_record()
    return (
        record if record and (folder.has_model() or committed_folders(folder.checkpoints)) else None
    )


def _require_room(job: TrainingJob, must_fit: bool, terminal: Terminal) -> None:
    """Refuses now what would fail later, for want of memory or of disk."""
    report = job.record.plan
    if not report["fits"] and must_fit:
        more = "`whisper-ray plan` shows the parts. To try it anyway, set train.check_memory=false."
        raise UserError(f"{plan_text.refusal(report)}\n{more}", {"plan": report})
    parts = report["disk_parts_gib"]
    least = parts["checkpoint"] + parts["model"]
    require_disk(report["disk_gib"], least, job.folder.path, terminal.warn)


def _finished(
    folder: RunFolder, config: Config, held_out: Index | None, steps: int, terminal: Terminal
) -> dict[str, Any] | None:
    """The stored result, if this config asks for nothing more."""
    if not folder.is_finished():
        return None
    result = read_json(folder.result)
    if result["steps"] < steps:
        if not history_in(read_json_lines(folder.metrics), config.eval, held_out).out_of_patience:
            return None
        terminal.say("Its score had stopped improving. To go on all the same, raise eval.patience.")
    terminal.say(f"{folder.path} holds this run, finished. It is left as it is.")
    send_what_is_missing(folder, config.mlflow, "FINISHED", terminal.warn)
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


def _describe(job: TrainingJob) -> str:
    report, batch_size = job.record.plan, job.training.schedule.batch_size
    lines = [
        f"task={job.task.name}: {counted(job.steps, 'update')} of "
        f"{counted(batch_size, 'example')} at a learning rate of {job.optimizer.peak_rate:g}",
        f"Plan: {plan_text.layout_line(report)}. It needs {plan_text.needs_line(report)}.",
        plan_text.time_line(report),
        *report["notes"],
    ]
    return "\n".join(filter(None, lines))


def _explain_stop(saved_step: int) -> str:
    if not saved_step:
        return "Stopped, with no checkpoint."
    return f"Stopped. Update {saved_step:,} is saved: run the same command to go on from it."
