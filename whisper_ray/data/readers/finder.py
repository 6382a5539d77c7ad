"""Finds the audio file that a row means."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record, Reject
from whisper_ray.data.readers.folders import DEEPEST, suffix_of, walk
from whisper_ray.data.readers.spelling import Spellings, composed
from whisper_ray.data.types import Example
from whisper_ray.locations import Location, RemotePath, locate
from whisper_ray.redaction import holds_secret, without_secrets

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_SEARCH_DEPTH = 4
_LONGEST_PATH = 4096


def with_audio(
    records: Iterable[Record], roots: Sequence[Location], data: DataConfig
) -> Iterator[Record]:
    """Turns each record's `audio`, or else its `id`, into the path of a file that exists."""
    finder = Finder([data.audio_root] if data.audio_root else [str(r) for r in roots if r.is_dir()])
    for record in records:
        # One with `at` is inside a file that has just been read.
        yield finder.resolve(record) if isinstance(record, dict) and "at" not in record else record
    if finder.moved:
        yield Note("Audio under {} is read from {}, where it now is.".format(*finder.moved))


class Finder:
    def __init__(self, folders: list[str]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._listed: dict[tuple[str, int], dict[str, list[str]]] = {}
        self._spellings = Spellings()
        self._has_told = False
        self.moved: tuple[str, str] | None = None
        self._remedy = (
            f"The audio was looked for in {' and '.join(self._folders)}. "
            "If it is elsewhere, set data.audio_root."
        )

    def resolve(self, record: Example) -> Example | Reject:
        line, name, file = (
            record["line"],
            record.get("audio") or record["id"],
            record.get("file", ""),
        )
        if not name:
            return Reject(line, "missing", "the row names no audio file", file=file)
        if holds_secret(name):
            detail = f"{without_secrets(name)[:200]} comes with a password or a signature"
            return Reject(line, "unsupported", detail, "Put credentials in the environment.", file)
        if len(name) > _LONGEST_PATH or name.count("/") + name.count("\\") > 2 * DEEPEST:
            detail = f"{name[:60]}... is too long for the path of a file"
            return Reject(line, "missing", detail, file=file)
        spelt = name.replace("\\", "/")
        found = (
            self._exactly(name)
            or self._exactly(spelt)
            or self._respelt(spelt)
            or self._loosely(spelt)
        )
        if len(found) == 1:
            return record | {"audio": found[0]}
        sought = tuple(self._stored(folder, posixpath.dirname(spelt)) for folder in self._folders)
        sought += tuple(self._newly_searched() if sought and not found else ())
        if found:
            detail = f"{name} could be {found[0]} or {found[1]}"
            return Reject(line, "ambiguous", detail, "Give its whole path.", file, tuple(found))
        return Reject(line, "missing", f"{name} is missing", self._remedy, file, sought)

    def _exactly(self, name: str, folders: Sequence[str] = ()) -> list[str]:
        for folder in folders or self._folders:
            if "://" in (path := _joined(folder, name)):
                remote = locate(path)  # one listing, in place of a request for each clip
                if path in self._files_in(str(remote.parent), 0).get(composed(remote.name), ()):
                    return [path]
            # os.path, because pathlib would be most of the time spent on a large corpus.
            elif os.path.isfile(path):  # noqa: PTH113
                return [path]
        return []

    def _respelt(self, name: str, folders: Sequence[str] = ()) -> list[str]:
        """Exactly, but for how its accents are encoded."""
        for folder in () if name.isascii() else folders or self._folders:
            inside, last = (stored := locate(self._stored(folder, name))).parent, stored.name
            if found := self._exactly(last, [str(inside)]):
                return found
        return []

    def _stored(self, folder: str, name: str) -> str:
        path = _joined(folder, name)
        return path if name.isascii() else str(self._spellings.as_stored(locate(path)))

    def _loosely(self, name: str) -> list[str]:
        """Without its extension, without its folder, or where another machine kept it."""
        inside, _, last = name.rpartition("/")
        last = composed(last)
        nearby = [self._files_in(self._stored(folder, inside), 0) for folder in self._folders]
        if found := next((files[last] for files in nearby if last in files), None):
            return found
        # Where the table has audio beside it, a namesake further down is another clip.
        if not inside and self._folders and not self._has_audio_nearby:
            return self._files_in(self._folders[0], _SEARCH_DEPTH).get(last, [])
        return self._as_moved(name) if _ABSOLUTE.match(name) else []

    @cached_property
    def _has_audio_nearby(self) -> bool:
        names = (name for folder in self._folders for name in self._files_in(folder, 0))
        return any(suffix_of(name) in audio.SUFFIXES for name in names)

    def _newly_searched(self) -> set[str]:
        """The folders further down, for the first reject to watch."""
        if self._has_told or not (files := self._listed.get((self._folders[0], _SEARCH_DEPTH))):
            return set()
        self._has_told = True
        return {str(locate(paths[0]).parent) for paths in files.values()}

    def _as_moved(self, name: str) -> list[str]:
        """The first such row settles which folder moved where, so no two files can be confused."""
        if self.moved:
            before, now = self.moved
            return self._in(now, name[len(before) :]) if name.startswith(before) else []
        for slash in re.finditer("/", name):
            for folder in self._folders:
                if found := self._in(folder, name[slash.end() :]):
                    self.moved = name[: slash.end()], folder
                    return found
        return []

    def _in(self, folder: str, name: str) -> list[str]:
        return self._exactly(name, [folder]) or self._respelt(name, [folder])

    def _files_in(self, folder: str, depth: int) -> dict[str, list[str]]:
        """By name, and audio by its stem too."""
        if (folder, depth) not in self._listed:
            files = self._listed[folder, depth] = defaultdict(list)
            for name, _ in walk(locate(folder), depth, insists=False) if "\0" not in folder else []:
                last, path = composed(posixpath.basename(name)), _joined(folder, name)
                files[last].append(path)
                if suffix_of(last) in audio.SUFFIXES:
                    files[posixpath.splitext(last)[0]].append(path)
        return self._listed[folder, depth]


def _joined(folder: str, name: str) -> str:
    if "://" not in folder and not name.startswith(("s3://", "gs://")):
        return os.path.join(folder, name.replace("://", ":/"))  # noqa: PTH118
    root, whole = locate(folder), locate(name)
    if isinstance(whole, RemotePath) and whole.scheme in ("s3", "gs"):
        # The config says which server holds the data. A row of a table may not name another.
        return str(replace(whole, options=root.options if isinstance(root, RemotePath) else ""))
    return str(root / name)
