"""Readers that users add, for speech corpora in formats of their own."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from whisper_ray.data.readers import base
from whisper_ray.data.readers.files.search import Found
from whisper_ray.data.readers.speech.manifest import clips_from
from whisper_ray.data.rows import Record
from whisper_ray.errors import UserError, WhisperRayError
from whisper_ray.locations import Location

ENTRY_POINTS = "whisper_ray.readers"


class Reader(NamedTuple):
    """The two functions that `register_reader` was given."""

    claims: Callable[[Any], bool]
    read: Callable[[Any], Iterable[Mapping[str, Any]]]


registered: dict[str, Reader] = {}


class RegisteredReaders(base.Reader):
    """Their entry in the registry. Each is asked about the corpus's own path, and no file in it."""

    def take(self, path: Location) -> Found | None:
        self._reader = reader_for(path)
        return ([path], []) if self._reader else None

    def read(self, file: Location) -> Iterator[Record]:
        assert self._reader
        return clips_from(file, _rows(self._reader, file), self.data)


def reader_for(path: Location) -> Reader | None:
    _load_plugins()
    return next((reader for reader in registered.values() if reader.claims(path)), None)


def _rows(reader: Reader, path: Location) -> Iterator[tuple[int, Any]]:
    number = 0
    try:
        for number, row in enumerate(reader.read(path), 1):
            yield number, dict(row) if isinstance(row, Mapping) else row
    except WhisperRayError:
        raise
    except Exception as error:  # the user's own code
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"{path}, row {number + 1}: its reader raised {error!r} in {place.filename}, "
            f"line {place.lineno}. Mend the reader, or the row."
        ) from error


@cache
def _load_plugins() -> None:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        entry.load()  # a module that calls `register_reader`
