"""The `export` verb. A copy counts once it is loaded again, and agrees with its source."""

from pathlib import Path
from typing import Any

from whisper_ray.commands.preflight import require_persistent
from whisper_ray.config import Config, SpeechConfig, load_config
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
    config = _as_meant(config)
    settings = config.export
    target, writer = _target(config), export_format(settings.format)
    quantization: str = settings.quantization
    if quantization == "auto":
        quantization = getattr(writer, "QUANTIZATION", "float32")
    if quantization.startswith("q") and settings.format != "ggml":
        raise UserError(f"export.quantization={quantization} needs export.format=ggml.")
    with plain_weights(config.model, terminal, asked_blend(config)) as weights:
        task = create_task(weights.model, _spec(config, weights))
        writer.require(task, quantization)
        if not task.reads_audio and quantization in ("float16", "int8_float16"):
            raise UserError(
                "T5 models overflow in float16. Set export.quantization to another kind."
            )
        terminal.begin(f"Fetching {task.model.name}")
        source = task.model.folder_with_weights()
        _refuse_a_likely_slip(config, weights, task, target)
        with owned(target).replacing() as folder:
            terminal.begin("Writing the model")
            writer.write(task, source, folder, quantization)
            terminal.begin("Loading it again")
            probe = Probe(task, source)
            tolerance = getattr(writer, "TOLERANCE", None) or _TOLERANCE[quantization]
            outputs = writer.outputs(probe, folder)
            difference = probe.difference(outputs) if outputs else None
            if difference is not None and not difference <= tolerance:
                raise RunError(
                    f"The export's outputs differ from the source's by {difference:.2g} of their "
                    "spread, so it was not kept.\nTry with export.quantization unset."
                )
            result = {
                "format": settings.format,
                "quantization": quantization,
                "step": weights.step,
                "difference": difference,
            }
            card = model_card(task, weights, writer, quantization)
            (folder / "README.md").write_text(card, encoding="utf-8")
            write_record(folder, result)
            size = sum(file.stat().st_size for file in folder.iterdir())
    url = _push(target, settings.push_to, terminal) if settings.push_to else None
    path = target / writer.FILE if hasattr(writer, "FILE") else target
    unchecked = f"It was not checked: {writer.LIBRARY} is not installed, or is old or slow."
    warnings = [unchecked] * (difference is None)
    return {"path": str(path), **result, "bytes": size, "url": url, "warnings": warnings}


def _as_meant(config: Config) -> Config:
    """`output` is where the export goes, unless it holds a run, which is then what to export."""
    if not config.output:
        return config
    if not RunFolder(locate(config.output)).record.is_file():
        is_other = config.export.to or config.data.train  # a training config's is for its run
        return config if is_other else load_config(config, {"export.to": config.output})
    return config if config.model else load_config(config, {"model": config.output})


def _spec(config: Config, weights: Weights) -> TaskSpec:
    """The card says what a model that was tuned on short windows is good for."""
    tuned = weights.run.read_config().get("speech", {}) if weights.run else {}
    crop = tuned.get("crop", False) if tuned.get("layout") == "pack" else False
    return TaskSpec(speech=SpeechConfig(crop=crop), network=NetworkSpec(beams=config.eval.beams))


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
