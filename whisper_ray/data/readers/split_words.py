"""Picks the files of one split by the words in their paths."""

import posixpath
import re
from collections.abc import Sequence

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_TRAINING = ("train",)
_HELD_OUT = ("dev", "validation", "valid", "val", "eval", "test")
_SPLIT_WORDS = (*_HELD_OUT, *_TRAINING)  # `train_dev` is for evaluation


def split_names(split: Split, data: DataConfig) -> tuple[str, ...]:
    if data.split:
        return (data.split.lower(),)
    return _TRAINING if split == "train" else _HELD_OUT


def of_split(
    folder: Location, names: Sequence[str], split: Split, data: DataConfig, by_folder: bool = False
) -> tuple[list[str], list[Note]]:
    """With `by_folder`, a file's own name does not count: a clip may be called `test.wav`."""
    groups: dict[str, list[str]] = {}
    for name in names:
        path = (posixpath.dirname(name) if by_folder else name).lower()
        groups.setdefault(_split_in(path, data), []).append(name)
    wanted = split_names(split, data)
    chosen = next((word for word in wanted if word in groups), None)
    if chosen is None and not data.split and ("" in groups or len(groups) == 1):
        chosen = "" if "" in groups else next(iter(groups))
    if chosen is None:
        has = ", ".join(filter(None, groups)) or "none"
        raise UserError(
            f"{folder} has no split named {' or '.join(wanted)}. Its splits: {has}. "
            f"Name one, as in data.{split}.split=NAME, or give its own path."
        )
    notes = []
    if chosen and chosen not in wanted:
        notes.append(f"{folder} has only a {chosen} split, and data.{split} is that.")
    if (chosen and "" in groups) or (not chosen and len(groups) > 1):
        others = [
            name for word, group in groups.items() if bool(word) != bool(chosen) for name in group
        ]
        notes.append(
            f"{len(others):,} files in {folder}, such as {others[0]}, are not of the split that "
            f"data.{split} reads."
        )
    if chosen and len(sets := sorted({_up_to(chosen, name) for name in groups[chosen]})) > 1:
        notes.append(
            f"data.{split} joins {', '.join(sets[:6])}{', ...' * bool(sets[6:])}. "
            "For one alone, give its own path, or set data.config."
        )
    return groups[chosen], list(map(Note, notes))


def _up_to(word: str, name: str) -> str:
    """The path as far as the part that has this word, less the numbers of a shard."""
    end = name.find("/", name.lower().find(word))
    return name[:end] if end > 0 else re.sub(r"\d+", "N", name)


def _split_in(path: str, data: DataConfig) -> str:
    if data.split and re.search(rf"(?<![a-z0-9]){re.escape(data.split.lower())}(?![a-z0-9])", path):
        return data.split.lower()
    parts = (re.findall(r"[a-z]+", part) for part in path.split("/"))
    return next((word for words in parts for word in _SPLIT_WORDS if word in words), "")
