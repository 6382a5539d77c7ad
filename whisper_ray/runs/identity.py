"""What makes two commands the same run."""

from collections.abc import Mapping
from typing import Any

from whisper_ray.data.schedule import SCHEDULE_VERSION
from whisper_ray.errors import UserError
from whisper_ray.job.first_start import (
    BEFORE_THEIR_KEYS,
    CONTENT,
    OVERLAP,
    WEIGHTS,
    Identity,
    commit_of,
)
from whisper_ray.job.inputs import JobInputs
from whisper_ray.planner.layout import KEYS, LayoutSpec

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
    "label.",
    "predict.",
    "export.",
    "report.",
    "retrieval.fuse",
    "skills.probe",
    "eval.against",
    "train.check_memory",
    "train.max_restarts",
    "train.micro_batch_",
    "train.accumulation",
    "train.cuda_graphs",
    "train.gradient_checkpointing",
    "data.",  # the fingerprints stand for these
)
# Dropout is drawn by pass, so a resume repeats it only if the passes stay as they were.
_OF_PASSES = ("rows", "tokens", "graphs")
PASS_SETTINGS = ("device", "workers", *(KEYS[name] for name in _OF_PASSES))


def identify(settings: Mapping[str, Any], inputs: JobInputs) -> Identity:
    """`settings` has every config key."""
    model = inputs.task.model
    identity = {key: value for key, value in settings.items() if not key.startswith(_NO_EFFECT)}
    identity |= {CONTENT: model.digest(), **commit_of(model), **inputs.task.identity()}
    for split, index in inputs.corpora.items():
        identity[f"data.{split}"] = index and f"{len(index):,} rows ({index.fingerprint})"
        identity[f"data.{split} audio"] = index and index.audio_digest
        identity[f"data.{split} languages"] = index and index.facts.get("languages")
        identity[f"data.{split} translated"] = index and index.facts.get("translated", 0)
    identity[OVERLAP] = "path" if inputs.by_path else "content"
    return identity | {"schedule version": SCHEDULE_VERSION}


def changes_in(stored: Identity, now: Identity, inputs: JobInputs) -> list[str]:
    """One line for each. What an earlier release did not store cannot be compared."""
    stored = BEFORE_THEIR_KEYS | stored
    if WEIGHTS in stored:
        now = now | {WEIGHTS: inputs.task.model.fingerprint()}
    changed = [key for key, value in stored.items() if now.get(key, value) != value]
    for place, content in (("model", CONTENT), ("augment.noise_folder", "the noise's audio")):
        if place in changed and stored.get(content) == now.get(content):  # it has only moved
            changed.remove(place)
    return [f"  {key} was {stored[key]}, and is now {now[key]}" for key in changed]


def refusal(output: str | None, what: str, changes: list[str]) -> UserError:
    return UserError(
        "\n".join([f"output={output} holds a different {what}:", *changes])
        + "\nTo go on with it, restore those. To start again, set overwrite=true, or choose "
        "another output."
    )


def first_choices(
    settings: Mapping[str, Any], inputs: JobInputs, steps: int, record: Mapping[str, Any]
) -> dict[str, Any]:
    """What the first start chose for each `auto`. Refuses all but that run, or its extension."""
    stored, now = record["identity"], identify(settings, inputs)
    chosen = {key: stored[key] for key, value in now.items() if value == "auto" and key in stored}
    # Checkpoints are fp32, so a device that lacks the first precision can go on in that.
    if now["train.precision"] == "fp32":
        stored = stored | {"train.precision": "fp32"}
    changes = changes_in(stored, now | chosen, inputs)
    evaluates = settings["eval.every"] or settings["eval.at"]
    if record.get("eval_every") and settings["eval.keep_best"] and not evaluates:
        changes.append(
            "  eval.every or eval.at was set: without, the best model would be forgotten"
        )
    if steps < record["steps"] and not changes:
        changes.append(f"  it has {record['steps']:,} updates, and cannot shrink to {steps:,}")
    if changes:
        raise refusal(settings["output"], "run", changes)
    return chosen


def earlier_passes(settings: Mapping[str, Any], record: Mapping[str, Any]) -> LayoutSpec:
    """The sizes of the last start's passes, unless the config now says otherwise."""
    stored = record["passes"]
    if any(settings[key] not in ("auto", value) for key, value in stored.items()):
        return {}
    return {name: stored[KEYS[name]] for name in _OF_PASSES if KEYS[name] in stored}
