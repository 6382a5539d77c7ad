"""What a run or a sweep that goes on takes over from its first start."""

from typing import Any

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.hub import ModelFiles

Identity = dict[str, Any]
"""All that a result depends on, as `runs/identity.py` stores it."""

CONTENT = "the base model's content"
WEIGHTS = "the base model's fingerprint"  # what release 0.1 stored, where checkpoints lack weights
OVERLAP = "overlap is found by"
BEFORE_THEIR_KEYS = {
    "skills.keep": False,
    "decode.vad": False,
    "decode.retries": 0,
    "decode.beams": 1,
    "speech.pack_within": 10**6,
    "speech.align": False,
    "train.relative_rates": False,
    "retrieval.ids": "given",
    "retrieval.whole_vocabulary": True,
    "retrieval.queries_per_word": 0,
    "text.byte_fallback": False,
}
"""How release 0.1, which did not store these, trained and scored."""


def commit_of(model: ModelFiles) -> Identity:
    return {f"the commit of {model.name}": model.commit} if model.commit else {}


def pinned(config: Config, stored: Identity | None) -> Config:
    """With a Hub model at the commit that the first start had."""
    commit = (stored or {}).get(f"the commit of {config.model}")
    return load_config(config, {"model": f"{config.model}@{commit}"}) if commit else config


def as_begun(config: Config, stored: Identity | None) -> Config:
    """Unless the user says otherwise, a run trains and is scored by the rules of its start."""
    if not stored:
        return config
    given = flatten(config.model_dump(exclude_unset=True))
    kept = {key: stored.get(key, old) for key, old in BEFORE_THEIR_KEYS.items() if key not in given}
    if kept.get("train.relative_rates") and "lora.rank" in (config.tune.space or {}):
        # It was `auto`, and each trial decides it.
        del kept["train.relative_rates"]
    if config.speech.crop == "auto":  # on a GPU, release 0.1 did not crop
        kept["speech.crop"] = stored["speech.crop"]
    if config.eval.normaliser == "auto":
        kept["eval.normaliser"] = stored["eval.normaliser"]
    return load_config(config, kept)


def at_first_rate(config: Config, stored: Identity | None) -> Config:
    """The default rate follows a run's length, and extending the run must not change it."""
    if not stored or config.train.learning_rate != "auto":
        return config
    return load_config(config, {"train.learning_rate": stored["train.learning_rate"]})


def is_by_path(stored: Identity | None) -> bool:
    """Release 0.1 told clips apart by their paths, and left overlap in."""
    return stored is not None and stored.get(OVERLAP, "path") == "path"
