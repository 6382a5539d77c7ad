"""What makes two commands the same run."""

from collections.abc import Mapping
from typing import Any

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.data.index import fingerprint_of
from whisper_ray.data.schedule import SCHEDULE_VERSION
from whisper_ray.errors import UserError, counted
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import locate
from whisper_ray.tasks import find_model
from whisper_ray.tasks.speech.augment import Augmenter, recordings_in
from whisper_ray.terminal import Terminal
from whisper_ray.training.corpora import Material

Identity = dict[str, Any]

CONTENT = "the base model's content"
WEIGHTS = "the base model's fingerprint"  # what release 0.1 stored, where checkpoints lack weights
_OVERLAP = "overlap is found by"

# These decide who computes what, and how it is reported, but not the result.
_NO_EFFECT = (
    "output",
    "overwrite",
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
# Dropout is drawn by pass, so a resume repeats it only if the passes stay as they were.
PASS_SETTINGS = ("device", "workers", "train.micro_batch_size", "train.micro_batch_tokens")


def identify(config: Config, material: Material) -> Identity:
    settings, model = flatten(config.model_dump()), material.task.model
    identity = {key: value for key, value in settings.items() if not key.startswith(_NO_EFFECT)}
    identity |= {CONTENT: model.digest(), **commit_of(model)}
    for split, index in material.corpora.items():
        identity[f"data.{split}"] = index and f"{len(index):,} rows ({index.fingerprint})"
        identity[f"data.{split} audio"] = index and index.audio_digest
        identity[f"data.{split} languages"] = index and index.facts.get("languages")
        identity[f"data.{split} translated"] = index and index.facts.get("translated", 0)
    if config.augment.noise_folder:  # a recording is drawn by its place in this list
        names = recordings_in(locate(config.augment.noise_folder))
        identity["the noise"] = f"{counted(len(names), 'file')} ({fingerprint_of(*names)})"
        identity["the noise's audio"] = Augmenter.of(config.augment).digest
    identity[_OVERLAP] = "path" if material.by_path else "content"
    return identity | {"schedule version": SCHEDULE_VERSION}


def commit_of(model: ModelFiles) -> Identity:
    return {f"the commit of {model.name}": model.commit} if model.commit else {}


def pinned(config: Config, stored: Identity | None) -> Config:
    """With a Hub model at the commit that the first start had."""
    commit = (stored or {}).get(f"the commit of {config.model}")
    return load_config(config, {"model": f"{config.model}@{commit}"}) if commit else config


def as_begun(config: Config, stored: Identity | None) -> Config:
    """Scores compare only under one rule, so a run keeps its first."""
    if stored and config.eval.normaliser == "auto":
        return load_config(config, {"eval.normaliser": stored["eval.normaliser"]})
    return config


def load_material(config: Config, terminal: Terminal, stored: Identity | None) -> Material:
    """As the first start read it, if there was one."""
    by_path = stored is not None and stored.get(_OVERLAP, "path") == "path"
    find_model(config := pinned(config, stored)).require_whole()
    return Material.load(config, terminal, by_path)


def changes_in(stored: Identity, now: Identity, material: Material) -> list[str]:
    """One line for each. What an earlier release did not store cannot be compared."""
    if WEIGHTS in stored:
        now = now | {WEIGHTS: material.task.model.fingerprint()}
    changed = [key for key, value in stored.items() if now.get(key, value) != value]
    for place, content in (("model", CONTENT), ("augment.noise_folder", "the noise's audio")):
        if place in changed and stored.get(content) == now.get(content):  # it has only moved
            changed.remove(place)
    return [f"  {key} was {stored[key]}, and is now {now[key]}" for key in changed]


def refusal(config: Config, what: str, changes: list[str]) -> UserError:
    return UserError(
        "\n".join([f"output={config.output} holds a different {what}:", *changes])
        + "\nTo go on with it, restore those. To start again, set overwrite=true, or choose "
        "another output."
    )


def as_continued(
    config: Config, material: Material, steps: int, record: Mapping[str, Any]
) -> Config:
    """The config with the first start's choices, if it is the recorded run or an extension."""
    stored, now = record["identity"], identify(config, material)
    settled = {key: stored[key] for key, value in now.items() if value == "auto" and key in stored}
    changes = changes_in(stored, now | settled, material)
    if record.get("eval_every") and config.eval.keep_best and not config.eval.between_updates:
        changes.append(
            "  eval.every or eval.at was set: without, the best model would be forgotten"
        )
    if steps < record["steps"] and not changes:
        changes.append(f"  it has {record['steps']:,} updates, and cannot shrink to {steps:,}")
    if changes:
        raise refusal(config, "run", changes)
    return load_config(config, settled)


def earlier_passes(config: Config, record: dict[str, Any]) -> dict[str, Any]:
    """The sizes of the last start's passes, unless the config now says otherwise."""
    settings, stored = flatten(config.model_dump()), record["passes"]
    if any(settings[key] not in ("auto", value) for key, value in stored.items()):
        return {}
    return {key: value for key, value in stored.items() if key.startswith("train.")}
