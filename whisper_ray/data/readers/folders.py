"""Lists a corpus's files, and picks those of one split by the words in their paths."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, with_retries
from whisper_ray.task import Split

SPLIT_NAMES = {"train": ("train",), "eval": ("dev", "validation", "valid", "val", "eval", "test")}
SPLIT_NAMES["input"] = SPLIT_NAMES["eval"]
_SPLIT_WORDS = (*SPLIT_NAMES["eval"], *SPLIT_NAMES["train"])  # `train_dev` is for evaluation
_OURS = {"run.json", "sweep.json", ".lock"}  # an output kept inside a corpus is no part of it
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


class Entry(NamedTuple):
    name: str  # from the folder, with slashes
    stamp: object  # changes when the file does


def split_names(split: Split, data: DataConfig) -> tuple[str, ...]:
    return (data.split.lower(),) if data.split else SPLIT_NAMES[split]


def walk(folder: Location, depth: int = 12, insists: bool = True) -> list[Entry]:
    """Every file in order, but for hidden ones, such as the `._a.wav` that a Mac leaves."""
    if isinstance(folder, Path):
        return sorted(_walk_here(str(folder), "", depth, set(), insists))
    infos = with_retries(lambda: folder.listing(recursive=depth > 0), folder)
    files = (Entry(i.path[len(folder.key) + 1 :], (i.size, i.mtime_ns)) for i in infos if i.is_file)
    return sorted(entry for entry in files if "/." not in f"/{entry.name}")


def _walk_here(
    folder: str, prefix: str, depth: int, seen: set[str], insists: bool
) -> Iterator[Entry]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        if insists and not folder.endswith("lost+found"):
            raise UserError(f"{folder}: {error.strerror}. Check its permissions.") from None
        return
    if prefix and any(entry.name in _OURS for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith((".", "mlflow.db", "mlartifacts")):
            continue
        if entry.is_file():
            status = entry.stat()
            yield Entry(prefix + entry.name, (status.st_size, status.st_mtime_ns))
        elif depth and entry.is_dir():
            yield from _walk_here(entry.path, f"{prefix}{entry.name}/", depth - 1, seen, insists)


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_pattern(path: Location) -> bool:
    return ("*" in path.name or bool(_RANGE.search(path.name))) and not path.exists()


def matching(pattern: Location) -> list[Location]:
    """For `shard-*.tar`, or `shard-{000..127}.tar`, each of which must exist."""
    folder = pattern.parent
    names = [entry.name for entry in walk(folder, depth=0)] if folder.is_dir() else []
    if not (span := _RANGE.search(pattern.name)):
        return [folder / name for name in names if fnmatchcase(name, pattern.name)]
    files, present = [], set(names)
    for number in range(int(span[1]), int(span[2]) + 1):
        name = pattern.name.replace(span[0], str(number).zfill(len(span[1])), 1)
        if name not in present:
            raise UserError(f"{folder / name} is missing, and {pattern.name} includes it.")
        files.append(folder / name)
    return files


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


def roots_above(file: Location) -> list[Location]:
    """Kaldi and Lhotse write paths from where their recipe ran, which is usually further up."""
    roots = [file.parent]
    while len(roots) < 6 and roots[-1].parent != roots[-1]:
        roots.append(roots[-1].parent)
    return roots if isinstance(file, RemotePath) else [*roots, Path.cwd()]
