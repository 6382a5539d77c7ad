"""The `export` verb. A copy counts once it is loaded again, and agrees with its source."""

from pathlib import Path
from typing import Any

from whisper_ray.commands.preflight import require_persistent
from whisper_ray.config import Config
from whisper_ray.errors import RunError, UserError
from whisper_ray.exporting import export_format
from whisper_ray.exporting.card import model_card
from whisper_ray.exporting.probe import Probe
from whisper_ray.job.weights import Weights, asked_blend, plain_weights
from whisper_ray.locations import Location, local_copy, locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder
from whisper_ray.storage.export_folder import owned, require_free, write_record
from whisper_ray.tasks import create_task
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.specs import NetworkSpec, TaskSpec

# How far the log-probabilities may stray, as a share of their spread. A wrong layer gives about 1.
_TOLERANCE = {
    "float32": 0.01,
    "float16": 0.05,
    "bfloat16": 0.25,
    "int8": 0.25,
    "int8_float16": 0.25,
}


def export(config: Config, terminal: Terminal) -> dict[str, Any]:
    settings = config.export
    target, writer = _target(config), export_format(settings.format)
    with plain_weights(config.model, terminal, asked_blend(config)) as weights:
        task = create_task(weights.model, TaskSpec(network=NetworkSpec(beams=config.eval.beams)))
        writer.require(task, settings.quantization)
        if not task.reads_audio and settings.quantization in ("float16", "int8_float16"):
            raise UserError(
                "T5 models overflow in float16. Set export.quantization to another kind."
            )
        terminal.begin(f"Fetching {task.model.name}")
        source = task.model.folder_with_weights()
        _refuse_a_likely_slip(config, weights, task, target)
        with owned(target).replacing() as folder:
            terminal.begin("Writing the model")
            writer.write(task, source, folder, settings.quantization)
            terminal.begin("Loading it again")
            probe = Probe(task, source)
            difference = probe.difference(writer.outputs(probe, folder))
            if not difference <= _TOLERANCE[settings.quantization]:
                raise RunError(
                    f"The export's outputs differ from the source's by {difference:.2g} of their "
                    "spread, so it was not kept.\nTry export.quantization=float32."
                )
            result = {
                "format": settings.format,
                "quantization": settings.quantization,
                "step": weights.step,
                "difference": difference,
            }
            card = model_card(task, weights, writer, settings.quantization)
            (folder / "README.md").write_text(card, encoding="utf-8")
            write_record(folder, result)
            size = sum(file.stat().st_size for file in folder.iterdir())
    url = _push(target, settings.push_to, terminal) if settings.push_to else None
    return {"path": str(target), **result, "bytes": size, "url": url}


def _target(config: Config) -> Location:
    if not config.export.to:
        raise UserError("Set export.to to a folder, as in export.to=models/first.")
    require_free(target := require_persistent("export.to", config.export.to))
    return target


def _refuse_a_likely_slip(config: Config, weights: Weights, task: Task, target: Location) -> None:
    name = str(target.resolve() if isinstance(target, Path) else target)
    if name == task.model.name:
        raise UserError(f"export.to={target} is the model itself. Choose another folder.")
    if name == (weights.run.read_config()["model"] if weights.run else weights.base):
        raise UserError(
            f"export.to={target} is what model={config.model} was tuned from, and still needs. "
            "Choose another folder."
        )
    run = RunFolder(locate(config.output)) if config.output and not weights.run else None
    if run and run.config.exists() and run.read_config()["model"] == task.model.name:
        raise UserError(
            f"model={config.model} is what {run.path} began from. Set model={run.path}."
        )


def _push(target: Location, repository: str, terminal: Terminal) -> str:
    from huggingface_hub import HfApi

    terminal.begin(f"Uploading to {repository}")
    try:
        made = (hub := HfApi()).create_repo(repository, private=True, exist_ok=True)
        with local_copy(target) as folder:
            hub.upload_folder(repo_id=made.repo_id, folder_path=folder, ignore_patterns=".*")
    except Exception as error:  # of the network's client, or the Hub's
        raise RunError(
            f"The export is in {target}, but the Hub did not take it ({type(error).__name__}).\n"
            "Check the name and `hf auth login`, then run the same command."
        ) from error
    return str(made)
