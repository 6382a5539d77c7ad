"""Tells a table's column names from its data."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from whisper_ray import audio
from whisper_ray.data.readers.files.listing import suffix_of

_BRACKETED = re.compile(r"[(\[{（]([^()\[\]{}（）]{0,60})[)\]}）]")
_NAME = re.compile(r"[^\W\d][\w-]*( [\w-]+)?")
_DECORATED_NAME = re.compile(
    r"#|(no|nr|num)\.|[#*]? ?[^\W\d][\w-]*((?:[./]|:? )[\w-]+)?[:*]?", re.I
)
_NUMBER = re.compile(r"-?\d[\d.,:]*")
_SERIAL = re.compile(r"[A-Za-z_-]*\d[\w.:-]*", re.ASCII)


@lru_cache(maxsize=1024)
def heading(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@lru_cache(maxsize=1024)
def readings(name: str) -> set[str]:
    """What `english_(source)` may stand for: `english`, or `source`."""
    parts = [_BRACKETED.sub("", name), *_BRACKETED.findall(name)]
    return {part.strip("_#*:") for part in parts}


def are_serials(cells: Sequence[str]) -> bool:
    """Such as `17` or `p225_001`, which number rows and are not text."""
    return bool(cells) and all(_SERIAL.fullmatch(cell.strip()) for cell in cells)


def may_be_header(rows: Sequence[list[str]], known: Collection[str]) -> bool:
    """Whether the first row could be names, though they are not the `known` ones."""
    first = [cell.strip() for cell in rows[0] if cell.strip()]
    if all(map(_NAME.fullmatch, first)):
        return True
    if any(suffix_of(cell) in audio.SUFFIXES for cell in first):
        return False
    bare = [_BRACKETED.sub("", cell[:200]).strip() or "#" for cell in first]
    if all(map(_DECORATED_NAME.fullmatch, bare)) or any(heading(cell) in known for cell in bare):
        return True
    describing = [_describes_columns(row, known) for row in rows]
    return _stands_above_numbers(rows) or (describing[0] and not any(describing[1:]))


def _describes_columns(row: list[str], known: Collection[str]) -> bool:
    """As "Sentence in English" does, and "This is a sentence." does not."""
    cells = [cell.strip().lower()[:200] for cell in row if cell.strip()]
    return all(
        len(words := re.findall(r"[^\W_]+", cell)) < 6
        and cell[-1] not in ".?!"
        and any(word in known or word == "sentence" for word in words)
        for cell in cells
    )


def _stands_above_numbers(rows: Sequence[list[str]]) -> bool:
    """As `Index` does, or the empty cell that pandas writes above its own."""
    for at, cell in enumerate(rows[0]):
        below = [row[at].strip() for row in rows[1:] if at < len(row)]
        is_name = (cell.strip() or not at) and not _NUMBER.fullmatch(cell.strip())
        if is_name and below and all(map(_NUMBER.fullmatch, below)):
            return True
    return False
