"""Where a model's folder is, and where the files are that it does not hold itself."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from whisper_ray.errors import UserError
from whisper_ray.hub.limits import read_object
from whisper_ray.locations import Location, locate
from whisper_ray.redaction import redact
from whisper_ray.storage import RunFolder


def model_folder(name: str, folder: Location) -> Location:
    """It holds a model, or else trained weights that `origin_of` can place."""
    try:
        for candidate in _candidates(folder):
            if (candidate / "config.json").is_file():
                return candidate
        if (folder / "adapter_config.json").is_file() or _run_of(folder):
            return folder
        inside = [file.parent for file in folder.glob("*/config.json")]
    except (OSError, ValueError) as error:
        message = f"model={name} cannot be reached: {error}\nCheck the address."
        raise UserError(redact(message)) from None
    remedy = "Give a Hugging Face model folder, a finished run's folder or a Hub id."
    if inside:
        newest = max(inside, key=lambda each: (len(each.name), each.name))
        remedy = f"Give one of the folders in it, as in model={newest}."
    raise UserError(redact(f"model={name} holds no config.json. {remedy}"))


def _candidates(folder: Location) -> Iterator[Location]:
    yield from (folder / "model", folder)
    if (main := folder / "refs/main").is_file():  # the Hub's cache
        yield folder / "snapshots" / main.read_bytes().decode().strip()
    snapshots: list[Location] = [*folder.glob("snapshots/*")]
    if len(snapshots) == 1:
        yield snapshots[0]


def _run_of(folder: Location) -> Location | None:
    run = folder.parent.parent if folder.parent.name == "checkpoints" else folder
    return run if (run / "run.json").is_file() and (run / "config.yaml").is_file() else None


def origin_of(name: str, folder: Path) -> str | None:
    """The model that an adapter, an unfinished run or its checkpoint began from."""
    if (file := folder / "adapter_config.json").is_file():
        settings = read_object(file)
        if not (base := settings.get("base_model_name_or_path")):
            raise UserError(f"{file} names no base model. Add its name.")
        revision = None if Path(str(base)).exists() else settings.get("revision")
        return f"{base}@{revision}" if revision else str(base)
    if run := _run_of(locate(name)):
        if (run / "model/config.json").is_file():
            return str(run)
        return str(RunFolder(run).read_config()["model"])
    return None


def trainer_output(name: str) -> str | None:
    """The folder above one that a Trainer saved, which is where people put the tokenizer."""
    folder = locate(name)
    is_hub_id = isinstance(folder, Path) and not folder.is_absolute()
    if is_hub_id or not (
        (folder / "training_args.bin").is_file() or any(folder.parent.glob("checkpoint*"))
    ):
        return None
    return str(folder.parent)


def has_tokenizer(files: Mapping[str, Path]) -> bool:
    if {"tokenizer.json", "spiece.model"} & files.keys():
        return True
    if {"vocab.json", "merges.txt"} <= files.keys():
        return True
    settings = (files[name] for name in ("tokenizer_config.json", "config.json") if name in files)
    return any(read_object(file).get("tokenizer_class") == "ByT5Tokenizer" for file in settings)
