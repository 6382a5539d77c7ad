"""A name may be composed (NFC) in a table and decomposed (NFD) on a disk, or the reverse."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from whisper_ray.locations import Location, with_retries


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


class Spellings:
    """Lists each folder at most once, and none for a path that is ASCII."""

    def __init__(self) -> None:
        self._listed: dict[Location, dict[str, list[str]]] = {}

    def as_stored(self, path: Location) -> Location:
        """Each part that is not there as it is, and has one other spelling that is, takes that."""
        if str(path).isascii() or path.parent == path:
            return path
        folder = self.as_stored(path.parent)
        alike = [] if path.name.isascii() else self._names_in(folder).get(composed(path.name), [])
        return folder / (alike[0] if len(alike) == 1 else path.name)

    def _names_in(self, folder: Location) -> dict[str, list[str]]:
        if folder not in self._listed:
            names = self._listed[folder] = defaultdict(list)
            for child in _children(folder):
                names[composed(child.name)].append(child.name)
        return self._listed[folder]


def _children(folder: Location) -> list[Location]:
    if not isinstance(folder, Path):
        return with_retries(lambda: list(folder.iterdir()), folder)
    try:
        return list(folder.iterdir())
    except (OSError, ValueError):  # the row is then rejected as missing
        return []
