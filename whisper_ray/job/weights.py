"""Makes a plain model folder of whatever `model` names: a run, a checkpoint or an adapter."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from whisper_ray.checkpoints.manifest import (
    Checkpoint,
    checkpoint_to_resume,
    committed_folders,
    verified_checkpoint,
)
from whisper_ray.config import Config, load_config
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.hub.layouts import origin_of
from whisper_ray.job.first_start import CONTENT, WEIGHTS, as_begun, pinned
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.specs import task_spec
from whisper_ray.locations import Location, copy_file, local_copy, locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder
from whisper_ray.storage.export_folder import open_export
from whisper_ray.storage.run_folder import checkpoint_folder
from whisper_ray.tasks import create_task
from whisper_ray.tasks.specs import TaskSpec


class Weights(NamedTuple):
    model: str
    """A Hub id, or a folder that transformers loads."""
    run: RunFolder | None = None
    step: int | None = None
    base: str | None = None
    """Of an adapter."""
    blend: float | None = None
    """If it was asked for in place of the run's own."""


def asked_blend(config: Config) -> float | None:
    """A run's own `config.yaml` states one even where `skills.keep=false` turned it off."""
    is_set = config.skills.keep and "blend" in config.skills.model_fields_set
    return config.skills.blend if is_set else None


@contextmanager
def plain_weights(
    name: str | None, terminal: Terminal, blend: float | None = None
) -> Iterator[Weights]:
    """What has to be put together is kept in a temporary folder.

    With a `blend` that is not the run's own, its model is made again from the checkpoint.
    """
    if name is None:
        raise UserError("Set model to a Hub id or a folder, as in model=runs/first.")
    path = locate(name) if "://" in name else Path(name).expanduser().absolute()
    if isinstance(path, Path) and path.is_symlink():
        real = path.resolve()
        path = real if any(map(_run_at, (real, *real.parents[:2]))) else path
    is_checkpoint = path.parent.name == "checkpoints" and path.name.startswith("step-")
    run = _run_at(path.parent.parent) if is_checkpoint else _run_at(path) or _run_at(path.parent)
    if run and not is_checkpoint and path in (run.path, run.model, run.adapter) and run.has_model():
        step = (run.read_record() or {}).get("model_step")
        if path != run.path or not _has_gone_on(run, step or 0):
            if blend is None or blend == task_spec(_settings_of(run)).skills.blend:
                yield Weights(str(run.model), run, step)
                return
            path, is_checkpoint = checkpoint_folder(run.checkpoints, step or 0), True
    if path.is_dir():
        open_export(path)
    with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
        merged = RunFolder(Path(scratch))
        if is_checkpoint or (run and path == run.path):
            checkpoint = _checkpoint(path, run, terminal)
            assert run is not None
            terminal.begin(f"Joining the shards of update {checkpoint.step:,}")
            _from_checkpoint(run, checkpoint, blend, merged, terminal)
            yield Weights(str(merged.model), run, checkpoint.step, blend=blend)
            return
        if blend is not None:
            terminal.warn(
                f"skills.blend needs a run's checkpoint, so model={name} is used as it is."
            )
        if adapter := _adapter(name, path):
            terminal.begin("Merging the adapter")
            yield Weights(str(merged.model), base=_from_adapter(adapter, merged))
        else:
            yield Weights(name)


def _has_gone_on(run: RunFolder, model_step: int) -> bool:
    """While a finished run is being extended, `model/` is still that of its first end."""
    newest = max((folder.name for folder in committed_folders(run.checkpoints)), default="")
    return not run.is_finished() and newest > checkpoint_folder(run.checkpoints, model_step).name


def _run_at(path: Location) -> RunFolder | None:
    try:
        return run if (run := RunFolder(path)).record.is_file() else None
    except OSError as error:
        raise UserError(f"model={path} cannot be reached: {error}\nCheck the address.") from None


def _checkpoint(path: Location, run: RunFolder | None, terminal: Terminal) -> Checkpoint:
    if not run:
        raise UserError(f"model={path} is a checkpoint outside its run's folder. Put it back.")
    if path == run.path:
        found = checkpoint_to_resume(run.checkpoints, terminal.warn)
    else:
        found = verified_checkpoint(path, read_shards=False)  # they are checked as they are read
    if not found:
        kept = ", ".join(sorted(folder.name for folder in committed_folders(run.checkpoints)))
        raise UserError(f"model={path} has no whole checkpoint. The run lists: {kept or 'none'}.")
    return found


def _settings_of(run: RunFolder) -> Config:
    identity = (run.read_record() or {})["identity"]
    return pinned(as_begun(load_config(run.read_config()), identity), identity)


def _from_checkpoint(
    run: RunFolder,
    checkpoint: Checkpoint,
    blend: float | None,
    merged: RunFolder,
    terminal: Terminal,
) -> None:
    from whisper_ray.checkpoints import reader, saved_model

    identity = (run.read_record() or {})["identity"]
    config = _settings_of(run)
    # The finished model knows its language or document ids. Without it, the corpora must tell.
    if run.has_model():
        task = create_task(str(run.model), task_spec(config), config.task)
    else:
        task = JobInputs.load(config, terminal, identity).task
    skills = task.spec.skills.model_copy(update={"blend": blend} if blend else {})
    task = task.with_spec(replace(task.spec, skills=skills))
    base = task.model
    if config.lora.rank or task.trainable(task.spec).blend < 1 or not run.has_model():
        base = ModelFiles.find(str(config.model))
        now = {CONTENT: base.digest, WEIGHTS: base.fingerprint}
        if any(identity[key] != find() for key, find in now.items() if key in identity):
            raise UserError(
                f"{base.name} is no longer the model that {run.path} began from. Restore it."
            )
    with reader.weights_in(checkpoint) as read:
        saved_model.save_model(task, base, read, merged, checkpoint.step)


def _adapter(name: str, path: Location) -> Location | None:
    folder = path if path.exists() else ModelFiles.find(name).folder()
    if (folder / "config.json").is_file() or not (folder / "adapter_config.json").is_file():
        return None
    return folder if path.exists() else ModelFiles.find(name).fetch(["adapter_*", "*.json"])


def _from_adapter(folder: Location, merged: RunFolder) -> str:
    import peft

    from whisper_ray.checkpoints import saved_model

    with local_copy(folder) as local:
        task = create_task(origin_of(str(folder), local), TaskSpec())
        task.follow_adapter(ModelFiles.find(str(local)).with_base())
        base = task.network().load(task.model.folder_with_weights()).float()
        model = peft.PeftModel.from_pretrained(base, str(local))
    saved_model.save_model(task, task.model, model.merge_and_unload().get_parameter, merged, 0)
    for name in saved_model.TASK_FILES:
        if (folder / name).is_file():
            copy_file(folder / name, merged.model / name)
    return task.model.name
