"""Lists a corpus's files, by folder or by pattern."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, with_retries

_OURS = {"run.json", "sweep.json", ".lock"}  # an output kept inside a corpus is no part of it
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


class Entry(NamedTuple):
    name: str  # from the folder, with slashes
    stamp: object  # changes when the file does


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


def roots_above(file: Location) -> list[Location]:
    """Kaldi and Lhotse write paths from where their recipe ran, which is usually further up."""
    roots = [file.parent]
    while len(roots) < 6 and roots[-1].parent != roots[-1]:
        roots.append(roots[-1].parent)
    return roots if isinstance(file, RemotePath) else [*roots, Path.cwd()]
