"""Picks a split's files in a Hugging Face dataset's folder, whether on a disk or on the Hub."""

import posixpath
from fnmatch import fnmatchcase
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.card import read_card
from whisper_ray.data.readers.folders import suffix_of
from whisper_ray.data.readers.split_words import split_names
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.locations import Location


def find(names: list[str]) -> list[str]:
    shards = (name for name in names if suffix_of(name) in (".parquet", ".arrow"))
    # `map` leaves its results beside a saved dataset, and audiofolder may list clips in Parquet.
    return [n for n in shards if not posixpath.basename(n).startswith(("cache-", "metadata."))]


def of_config(
    folder: Location, names: list[str], split: Split, data: DataConfig
) -> tuple[list[str], bool]:
    """Those of the chosen config, and whether the dataset's card has picked their split too."""
    configs = _configs(folder) if "README.md" in names else {}
    if not configs:
        chosen = [name for name in names if not data.config or data.config in name.split("/")]
        if not chosen and data.config:
            raise UserError(
                f"{folder} has no folder for data.config={data.config}. Check the name."
            )
        return chosen, False
    usual = [
        n for n, c in configs.items() if c.get("default") or n == "default" or len(configs) == 1
    ]
    if (name := data.config or next(iter(usual), "")) not in configs:
        raise UserError(
            f"{folder} has several configs, or none named {name!r}.{did_you_mean(name, configs)} "
            f"Set data.config to one of {', '.join(list(configs)[:200])}."
        )
    inside = str(configs[name].get("data_dir") or "")
    patterns = _patterns(configs[name].get("data_files"))
    wanted = next((patterns[word] for word in split_names(split, data) if word in patterns), None)
    globs = wanted or [pattern for listed in patterns.values() for pattern in listed] or ["*"]
    globs = [posixpath.normpath(posixpath.join(inside, g)).replace("**/", "*") for g in globs]
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)], bool(wanted)


def _configs(folder: Location) -> dict[str, dict[str, Any]]:
    try:
        listed = read_card(folder / "README.md")["configs"]
        return {c["config_name"]: c | {"default": c.get("default") == "true"} for c in listed}
    except (KeyError, TypeError):
        return {}  # a README of another kind


def _patterns(files: Any) -> dict[str, list[str]]:
    by_split: dict[str, list[str]] = {}
    for entry in files if isinstance(files, list) else [files] * bool(files):
        split, paths = (
            (entry.get("split"), entry.get("path")) if isinstance(entry, dict) else ("train", entry)
        )
        listed = paths if isinstance(paths, list) else [paths]
        by_split.setdefault(str(split).lower(), []).extend(map(str, listed))
    return by_split


def hint_for_scripts(names: list[str]) -> str:
    if not any(suffix_of(name) == ".py" for name in names):
        return ""
    return (
        "\nA dataset's script is never run. For one on the Hub, try its Parquet copy: "
        "hf://datasets/OWNER/NAME@~parquet, with data.config."
    )
