"""What makes two commands the same run."""

from typing import Any

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.data.index import Index, fingerprint_of
from whisper_ray.data.schedule import SCHEDULE_VERSION
from whisper_ray.errors import UserError, counted
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import locate
from whisper_ray.tasks.speech.augment import recordings_in

# These decide who computes what, and how it is reported, but not the result.
_NO_EFFECT = (
    "output",
    "workers",
    "device",
    "zero.",
    "mlflow.",
    "checkpoint.",
    "train.epochs",  # a run may be extended
    "train.max_steps",
    "eval.every",
    "eval.at",
    "eval.batch_size",
    "eval.on_host",
    "eval.patience",
    "hardware.",
    "tune.",
    "check.",
    "predict.",
    "export.",
    "report.",
    "eval.against",
    "train.check_memory",
    "train.max_restarts",
    "train.micro_batch_",
    "train.accumulation",
    "train.gradient_checkpointing",
    "data.",  # the fingerprints stand for these
)
_NEWER = ("augment.", "eval.normaliser")  # than the first stored runs
# Dropout is drawn by pass, so a resume repeats it only if the passes stay as they were.
PASS_SETTINGS = ("device", "workers", "train.micro_batch_size", "train.micro_batch_tokens")


def identify(config: Config, corpora: dict[str, Index | None]) -> dict[str, Any]:
    settings = flatten(config.model_dump())
    identity = {key: value for key, value in settings.items() if not key.startswith(_NO_EFFECT)}
    for split, index in corpora.items():
        identity[f"data.{split}"] = index and f"{len(index):,} rows ({index.fingerprint})"
        identity[f"data.{split} languages"] = index and index.facts.get("languages")
        identity[f"data.{split} translated"] = index and index.facts.get("translated", 0)
    if config.lora.rank or config.train.freeze_encoder:  # checkpoints lack the frozen weights
        identity["the base model's fingerprint"] = ModelFiles(str(config.model)).fingerprint()
    if config.augment.noise_folder:  # a recording is drawn by its place in this list
        names = recordings_in(locate(config.augment.noise_folder))
        identity["the noise"] = f"{counted(len(names), 'file')} ({fingerprint_of(*names)})"
    return identity | {"schedule version": SCHEDULE_VERSION}


def stored_identity(record: dict[str, Any]) -> dict[str, Any]:
    """A run from before a key existed did what that key's default does, but cropped nothing."""
    defaults = flatten(Config().model_dump()).items()
    newer = {key: value for key, value in defaults if key.startswith(_NEWER)}
    return {**newer, "speech.crop": False, **record["identity"]}


def as_continued(
    config: Config, corpora: dict[str, Index | None], steps: int, record: dict[str, Any]
) -> Config:
    """The config with the first start's choices, if it is the recorded run or an extension."""
    stored = stored_identity(record)
    now = {key: value for key, value in identify(config, corpora).items() if key in stored}
    settled = {key: stored[key] for key, value in now.items() if value == "auto"}
    changes = [
        f"  {key} was {stored[key]}, and is now {value}"
        for key, value in (now | settled).items()
        if value != stored[key]
    ]
    if record.get("eval_every") and config.eval.keep_best and not config.eval.between_updates:
        changes.append(
            "  eval.every or eval.at was set: without, the best model would be forgotten"
        )
    if steps < record["steps"] and not changes:
        changes.append(f"  it has {record['steps']:,} updates, and cannot shrink to {steps:,}")
    if changes:
        raise UserError(
            "\n".join([f"output={config.output} holds a different run:", *changes])
            + "\nRestore those settings, or choose another output."
        )
    return load_config(config, settled)


def earlier_passes(config: Config, record: dict[str, Any]) -> dict[str, Any]:
    """The sizes of the last start's passes, unless the config now says otherwise."""
    settings, stored = flatten(config.model_dump()), record["passes"]
    if any(settings[key] not in ("auto", value) for key, value in stored.items()):
        return {}
    return {key: value for key, value in stored.items() if key.startswith("train.")}
