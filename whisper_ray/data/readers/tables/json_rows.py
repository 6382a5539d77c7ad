"""Reads the objects of a JSON Lines file, or of a JSON array."""

import json
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.listing import has_suffix
from whisper_ray.data.readers.files.textfile import (
    LONGEST_LINE,
    first_text,
    read_lines,
    read_pieces,
)
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

DEEPEST = 100  # lists and objects inside one another
# Numbers keep their spelling: an id of 1.50 is not 1.5. NaN is how pandas writes "none".
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_SPACE = re.compile(r"[ \t\n\r]*")


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested over {DEEPEST} deep, which is the limit")


def is_json(path: Location) -> bool:
    return has_suffix(path.name, (".json", ".jsonl", ".ndjson", ".jsonlines"))


def is_one_object(path: Location, data: DataConfig) -> bool:
    """As a `config.json` is, where a table has an object on each line."""
    if not path.name.lower().endswith(".json"):
        return False
    first, _, rest = first_text(path, data.encoding).rstrip().partition("\n")
    is_named = re.search("config|settings|params|info|stats|vocab", path.name.lower())
    return first.startswith("{") and (not first.rstrip().endswith("}") if rest else bool(is_named))


def parse_json(text: str) -> Any:
    """As `json.loads`, but numbers stay text, and nesting has a limit."""
    value, end = _value_at(text, len(text) - len(text.lstrip(" \t\n\r")))
    if text[end:].strip(" \t\n\r"):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def json_rows(path: Location, data: DataConfig) -> Iterator[tuple[int, Any]]:
    """JSON Lines; or one array of objects, whose "lines" are then its items."""
    if first_text(path, data.encoding).startswith("["):
        yield from _Array(path, data.encoding).items()
        return
    lines = ((n, line) for n, line in enumerate(read_lines(path, data.encoding), 1) if line.strip())
    first = list(islice(lines, 1))
    if first and first[0][1].strip() == "{":
        raise UserError(f"{path}, line {first[0][0]}: write each object on one line (JSON Lines).")
    for number, line in chain(first, lines):
        try:
            yield number, parse_json(line)
        except TooDeep as error:
            raise UserError(f"{path}, line {number}: {error}. Flatten the row.") from None
        except ValueError:
            yield number, None


def _value_at(text: str, start: int) -> tuple[Any, int]:
    """And where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise TooDeep from None
    if (
        end - start > 2 * DEEPEST
        and text.count("[", start, end) + text.count("{", start, end) > DEEPEST
    ):
        level = [value] * isinstance(value, list | dict)
        for _ in range(DEEPEST):
            inside = chain.from_iterable(v.values() if isinstance(v, dict) else v for v in level)
            level = [v for v in inside if isinstance(v, (list, dict))]
        if level:
            raise TooDeep
    return value, end


class _Array:
    """Parses an item at a time, so that the file may be of any size."""

    def __init__(self, path: Location, encoding: str | None) -> None:
        self._path, self._pieces = path, read_pieces(path, encoding)
        self._text, self._at, self._lines_before = "", 0, 0

    def items(self) -> Iterator[tuple[int, Any]]:
        self._take("[")
        if not self._take("]"):
            for number in count(1):
                yield number, self._item()
                if self._take("]"):
                    break
                if not self._take(","):
                    raise self._invalid("a comma or ] should come here", self._at)
        if self._next():
            raise self._invalid("more follows the array", self._at)

    def _item(self) -> Any:
        self._next()
        while True:
            fault, at = "", self._at
            try:
                value, at = _value_at(self._text, self._at)
            except TooDeep as error:
                raise UserError(f"{self._line(at)}: {error}. Flatten the row.") from None
            except json.JSONDecodeError as error:
                fault, at = error.msg, error.pos
            # Either may be only where the piece ends: "1.5e3" can be cut to a shorter number.
            may_be_cut = at > len(self._text) - 16 or fault.startswith("Unterminated")
            if (len(self._text) if may_be_cut else at) - self._at > LONGEST_LINE + 16:
                raise UserError(
                    f"{self._line(self._at)}: an item is over {LONGEST_LINE:,} characters, which "
                    "is the limit. Make each row an item of the array."
                )
            if not (may_be_cut and self._read_on()):
                break
        if fault:
            raise self._invalid(fault, at)
        self._at = at
        return value

    def _next(self) -> str:
        """The first character after any white space. Empty at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        if is_there := self._next() == mark:
            self._at += 1
        return is_there

    def _read_on(self) -> bool:
        """Doubles what is at hand, so that a long item is not parsed again for every piece."""
        rest, added = self._text[self._at :], ""
        for piece in self._pieces:
            added += piece
            if len(added) >= len(rest) or len(rest) + len(added) > LONGEST_LINE + 16:
                break
        if added:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = rest + added, 0
        return bool(added)

    def _line(self, at: int) -> str:
        line = 1 + self._lines_before + self._text.count("\n", 0, at)
        return f"{self._path}, line {line}"

    def _invalid(self, fault: str, at: int) -> UserError:
        return UserError(f"{self._line(at)} is not valid JSON: {fault}. Mend it there.")
