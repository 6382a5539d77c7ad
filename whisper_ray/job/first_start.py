"""What a run or a sweep that goes on takes over from its first start."""

from typing import Any

from whisper_ray.config import Config, load_config
from whisper_ray.hub import ModelFiles

Identity = dict[str, Any]
"""All that a result depends on, as `runs/identity.py` stores it."""

CONTENT = "the base model's content"
WEIGHTS = "the base model's fingerprint"  # what release 0.1 stored, where checkpoints lack weights
OVERLAP = "overlap is found by"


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


def is_by_path(stored: Identity | None) -> bool:
    """Release 0.1 told clips apart by their paths, and left overlap in."""
    return stored is not None and stored.get(OVERLAP, "path") == "path"
