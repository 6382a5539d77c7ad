"""Finds the audio file that a row means."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.listing import DEEPEST, composed, suffix_of, walk
from whisper_ray.data.rows import Clip, Note, Record, Reject
from whisper_ray.locations import Location, RemotePath, children, locate, with_retries
from whisper_ray.redaction import holds_secret, without_secrets

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_SEARCH_DEPTH = 4
_LONGEST_PATH = 4096
_REMEDY = "The audio was looked for in {}. If it is elsewhere, set data.audio_root."


def with_audio(
    records: Iterable[Record], roots: Sequence[Location], data: DataConfig
) -> Iterator[Record]:
    """Turns each clip's `audio`, or else its `id`, into the path of a file that exists."""
    finder = Finder([data.audio_root] if data.audio_root else [str(r) for r in roots if r.is_dir()])
    for record in records:
        yield finder.resolve(record) if isinstance(record, Clip) and not record.embedded else record
    if finder.moved:
        yield Note("Audio under {} is read from {}, where it now is.".format(*finder.moved))


class Finder:
    """Looks in these folders: first for the very name, then for what else it could mean."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._listed: dict[tuple[str, int], dict[str, list[str]]] = {}
        self._spellings = cache(_spellings_in)
        self._is_watched = False
        self.moved: tuple[str, str] | None = None

    def resolve(self, clip: Clip) -> Clip | Reject:
        if not (name := clip.audio or clip.id):
            return clip.reject("missing", "the row names no audio file")
        if holds_secret(name):
            detail = f"{without_secrets(name)[:200]} comes with a password or a signature"
            return clip.reject("unsupported", detail, "Put credentials in the environment.")
        if len(name) > _LONGEST_PATH or name.count("/") + name.count("\\") > 2 * DEEPEST:
            return clip.reject("missing", f"{name[:60]}... is too long for the path of a file")
        folders, posix = self._folders, name.replace("\\", "/")
        found = self._exactly(name, folders) or self._in(folders, posix) or self._loosely(posix)
        if len(found) == 1:
            clip.audio = found[0]
            return clip
        if found:
            detail = f"{name} could be {found[0]} or {found[1]}"
            return clip.reject("ambiguous", detail, "Give its whole path.", *found)
        sought = [self._stored(folder, posixpath.dirname(posix)) for folder in folders]
        sought += self._newly_searched() if sought else ()
        remedy = _REMEDY.format(" and ".join(folders))
        return clip.reject("missing", f"{name} is missing", remedy, *sought)

    def _exactly(self, name: str, folders: Sequence[str]) -> list[str]:
        for folder in folders:
            if "://" in (path := _joined(folder, name)):
                remote = locate(path)  # one listing, in place of a request for each clip
                if path in self._files_in(str(remote.parent), 0).get(composed(remote.name), ()):
                    return [path]
            # os.path, because pathlib would be most of the time spent on a large corpus.
            elif os.path.isfile(path):  # noqa: PTH113
                return [path]
        return []

    def _in(self, folders: Sequence[str], name: str) -> list[str]:
        """Exactly, or else but for how its accents are encoded."""
        if (found := self._exactly(name, folders)) or name.isascii():
            return found
        stored = (locate(self._stored(folder, name)) for folder in folders)
        return next(filter(None, (self._exactly(s.name, [str(s.parent)]) for s in stored)), [])

    def _stored(self, folder: str, name: str) -> str:
        path = _joined(folder, name)
        return path if name.isascii() else str(self._as_stored(locate(path)))

    def _as_stored(self, path: Location) -> Location:
        """Each part that is not there as it is, and has one other spelling that is, takes that."""
        if str(path).isascii() or path.parent == path:
            return path
        folder = self._as_stored(path.parent)
        alike = [] if path.name.isascii() else self._spellings(folder).get(composed(path.name), [])
        return folder / (alike[0] if len(alike) == 1 else path.name)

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
        if self._is_watched or not (files := self._listed.get((self._folders[0], _SEARCH_DEPTH))):
            return set()
        self._is_watched = True
        return {str(locate(paths[0]).parent) for paths in files.values()}

    def _as_moved(self, name: str) -> list[str]:
        """The first such row settles which folder moved where, so no two files can be confused."""
        if self.moved:
            before, now = self.moved
            return self._in([now], name[len(before) :]) if name.startswith(before) else []
        for slash in re.finditer("/", name):
            for folder in self._folders:
                if found := self._in([folder], name[slash.end() :]):
                    self.moved = name[: slash.end()], folder
                    return found
        return []

    def _files_in(self, folder: str, depth: int) -> dict[str, list[str]]:
        """By name, and audio by its stem too."""
        if (folder, depth) not in self._listed:
            files = self._listed[folder, depth] = defaultdict(list)
            for name, _ in walk(locate(folder), depth, strict=False) if "\0" not in folder else []:
                last, path = composed(posixpath.basename(name)), _joined(folder, name)
                files[last].append(path)
                if suffix_of(last) in audio.SUFFIXES:
                    files[posixpath.splitext(last)[0]].append(path)
        return self._listed[folder, depth]


def _spellings_in(folder: Location) -> dict[str, list[str]]:
    """The names in a folder, by their composed form."""
    names = defaultdict(list)
    for child in _children(folder):
        names[composed(child.name)].append(child.name)
    return names


def _children(folder: Location) -> list[Location]:
    if isinstance(folder, RemotePath):
        return with_retries(lambda: children(folder), folder)
    with suppress(OSError, ValueError):  # the row is then rejected as missing
        return children(folder)
    return []


def _joined(folder: str, name: str) -> str:
    if "://" not in folder and not name.startswith(("s3://", "gs://")):
        return os.path.join(folder, name.replace("://", ":/"))  # noqa: PTH118
    root, whole = locate(folder), locate(name)
    if isinstance(whole, RemotePath) and whole.scheme in ("s3", "gs"):
        # The config says which server holds the data. A row of a table may not name another.
        return str(replace(whole, options=root.options if isinstance(root, RemotePath) else ""))
    return str(root / name)
