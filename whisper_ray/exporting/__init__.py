"""The `export` verb. A copy counts once it is loaded again, and agrees with its source."""

from pathlib import Path
from typing import Any

from whisper_ray.config import Config, load_config
from whisper_ray.errors import RunError, UserError
from whisper_ray.exporting import ctranslate, stock
from whisper_ray.exporting.card import model_card
from whisper_ray.exporting.probe import Probe
from whisper_ray.locations import Location, local_copy, locate
from whisper_ray.storage import RunFolder
from whisper_ray.storage.export_folder import owned, require_free, write_record
from whisper_ray.task import Task
from whisper_ray.tasks import create_task
from whisper_ray.terminal import Terminal
from whisper_ray.training.lasting import lasting
from whisper_ray.training.weights import Weights, config_of, plain_weights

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
    writer = {"hf": stock, "ctranslate2": ctranslate}[settings.format]
    target = _target(config)
    with plain_weights(config.model, terminal) as weights:
        task = create_task(load_config({"model": weights.model, "eval.beams": config.eval.beams}))
        writer.require(task, settings.quantization)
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
            (folder / "README.md").write_text(model_card(task, weights, settings), encoding="utf-8")
            write_record(folder, result)
            size = sum(file.stat().st_size for file in folder.iterdir())
    url = _push(target, settings.push_to, terminal) if settings.push_to else None
    return {"path": str(target), **result, "bytes": size, "url": url}


def _target(config: Config) -> Location:
    if not config.export.to:
        raise UserError("Set export.to to a folder, as in export.to=models/first.")
    require_free(target := lasting("export.to", config.export.to))
    return target


def _refuse_a_likely_slip(config: Config, weights: Weights, task: Task, target: Location) -> None:
    name = str(target.resolve() if isinstance(target, Path) else target)
    if name == task.model.name:
        raise UserError(f"export.to={target} is the model itself. Choose another folder.")
    if name == (config_of(weights.run).model if weights.run else weights.base):
        raise UserError(
            f"export.to={target} is what model={config.model} was tuned from, and still needs. "
            "Choose another folder."
        )
    run = RunFolder(locate(config.output)) if config.output and not weights.run else None
    if run and run.config.exists() and config_of(run).model == task.model.name:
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
