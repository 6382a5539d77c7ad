"""Lists a corpus's files, by folder or by pattern."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, stamp_of, with_retries

DEEPEST = 64  # folders inside one another
# An output that is kept inside a corpus is no part of it. Each set of names marks one.
_MARKS = (
    {".whisper-ray.train.json"},
    {".whisper-ray.tune.json"},
    {"run.json", "config.yaml"},
    {"sweep.json", "trials"},
)
# fmt: off
_WRITTEN = {
    "model", "adapter", "checkpoints", "trials", "best", "run.json", "sweep.json", "result.json",
    "config.yaml", "best.yaml", "metrics.jsonl", "predictions.jsonl", "baseline.jsonl",
    "rejected.jsonl", "report.html", "ranking.txt", "curves.png", "ray.log", "trained.npy",
}
# fmt: on
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


class Entry(NamedTuple):
    name: str  # from the folder, with slashes
    stamp: object  # changes when the file does


def walk(folder: Location, depth: int | None = None, strict: bool = True) -> list[Entry]:
    """Every file in order, but for hidden ones, such as the `._a.wav` that a Mac leaves.

    Unless `strict`, a folder that cannot be listed counts as empty.
    """
    if isinstance(folder, Path):
        return sorted(_walk_here(str(folder), "", depth, set(), strict))
    infos = with_retries(lambda: folder.listing(recursive=depth != 0), folder)
    files = [Entry(i.path[len(folder.key) + 1 :], (i.size, i.mtime_ns)) for i in infos if i.is_file]
    held: dict[str, set[str]] = defaultdict(set)
    for inside, _, name in (info.path[len(folder.key) + 1 :].rpartition("/") for info in infos):
        held[inside].add(name)
    if depth is None and any(entry.name.count("/") > DEEPEST for entry in files):
        raise _too_deep(folder)
    ours = tuple(f"{at}/{name}/" for at in held if at for name in _written_among(held[at]))
    return sorted(
        e for e in files if "/." not in f"/{e.name}" and not f"{e.name}/".startswith(ours)
    )


def _written_among(names: set[str]) -> set[str]:
    return names & _WRITTEN if any(mark <= names for mark in _MARKS) else set()


def _too_deep(folder: object) -> UserError:
    return UserError(
        f"{folder} has folders over {DEEPEST} deep, which is the limit. Give one further down."
    )


def _walk_here(
    folder: str, prefix: str, depth: int | None, seen: set[str], strict: bool
) -> Iterator[Entry]:
    if prefix.count("/") > DEEPEST:
        raise _too_deep(folder.removesuffix(prefix[:-1]))
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        if strict and not folder.endswith("lost+found"):
            raise UserError(f"{folder}: {error.strerror}. Check its permissions.") from None
        return
    ours = _written_among({entry.name for entry in entries}) if prefix else set()
    for entry in entries:
        if entry.name.startswith((".", "mlflow.db", "mlartifacts")) or entry.name in ours:
            continue
        if entry.is_file():
            yield Entry(prefix + entry.name, stamp_of(entry.stat()))
        elif depth != 0 and entry.is_dir():
            inside = f"{prefix}{entry.name}/"
            yield from _walk_here(entry.path, inside, depth and depth - 1, seen, strict)


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def has_suffix(name: str, suffixes: str | tuple[str, ...]) -> bool:
    """In any letter case, and gzipped or not."""
    return name.lower().removesuffix(".gz").endswith(suffixes)


def composed(name: str) -> str:
    """A name may be composed (NFC) in a table and decomposed (NFD) on a disk, or the reverse."""
    return unicodedata.normalize("NFC", name)


def names_in(folder: Location, strict: bool = True) -> list[str]:
    """Those of its own files, and not of its subfolders'."""
    return [entry.name for entry in walk(folder, 0, strict)]


def is_pattern(path: Location) -> bool:
    return ("*" in path.name or bool(_RANGE.search(path.name))) and not path.exists()


def matching(pattern: Location) -> list[Location]:
    """For `shard-*.tar`, or `shard-{000..127}.tar`, each of which must exist."""
    folder = pattern.parent
    names = names_in(folder) if folder.is_dir() else []
    if not (span := _RANGE.search(pattern.name)):
        return [folder / name for name in names if fnmatchcase(name, pattern.name)]
    files, present = [], set(names)
    for number in range(int(span[1]), int(span[2]) + 1):
        name = pattern.name.replace(span[0], str(number).zfill(len(span[1])), 1)
        if name not in present:
            raise UserError(f"{folder / name} is missing, and {pattern.name} includes it.")
        files.append(folder / name)
    return files


def roots_above(file: Location) -> list[Location]:
    """Kaldi and Lhotse write paths from where their recipe ran, which is usually further up."""
    roots = [file.parent]
    while len(roots) < 6 and roots[-1].parent != roots[-1]:
        roots.append(roots[-1].parent)
    return roots if isinstance(file, RemotePath) else [*roots, Path.cwd()]
