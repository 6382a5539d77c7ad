"""Reads the objects of a JSON Lines file, or of a JSON array."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files import textfile
from whisper_ray.data.readers.files.listing import has_suffix
from whisper_ray.data.readers.files.textfile import LONGEST_LINE, PIECE, first_text
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

DEEPEST = 100  # lists and objects inside one another
# Numbers keep their spelling: an id of 1.50 is not 1.5. NaN is how pandas writes "none".
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_SPACE: Any = re.compile(r"[ \t\n\r]*")  # which always matches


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
        yield from _array_items(path, data.encoding)
        return
    lines = enumerate(textfile.read_lines(path, data.encoding), 1)
    for count, (number, line) in enumerate(each for each in lines if each[1].strip()):
        if not count and line.strip() == "{":
            raise UserError(f"{path}, line {number}: write each object on one line (JSON Lines).")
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
    is_long = end - start > 2 * DEEPEST
    if is_long and text.count("[", start, end) + text.count("{", start, end) > DEEPEST:
        level = [value] * isinstance(value, list | dict)
        for _ in range(DEEPEST):
            inside = chain.from_iterable(v.values() if isinstance(v, dict) else v for v in level)
            level = [v for v in inside if isinstance(v, (list, dict))]
        if level:
            raise TooDeep
    return value, end


def _array_items(path: Location, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Parses an item at a time, so that the file may be of any size."""
    pieces, text, lines_before, number = textfile.read_pieces(path, encoding), "", 0, 0
    at = 0  # of the [ or the comma before the next item

    def where(position: int) -> str:
        return f"{path}, line " + str(1 + lines_before + text.count("\n", 0, position))

    while not (number and text[at] == "]"):
        start = _SPACE.match(text, _SPACE.match(text, at).end() + 1).end()
        if not number and text.startswith("]", start):
            at = start
            break
        try:
            value, end = _value_at(text, start)
            if not text.startswith((",", "]"), end := _SPACE.match(text, end).end()):
                raise json.JSONDecodeError("a comma or ] should come here", text, end)
            fault = None
        except TooDeep as error:
            raise UserError(f"{where(start)}: {error}. Flatten the row.") from None
        except json.JSONDecodeError as error:
            fault, end = error, len(text) if error.msg.startswith("Unterminated") else error.pos
        if end - start > LONGEST_LINE + 16:
            raise UserError(
                f"{where(start)}: an item is over {LONGEST_LINE:,} characters, which is the limit. "
                "Make each row an item of the array."
            )
        if not fault:
            at, number = end, number + 1
            yield number, value
        # The fault may be only that the piece ends. Doubling the text keeps retries few.
        elif end > len(text) - 16 and (more := "".join(islice(pieces, 1 + (end - at) // PIECE))):
            lines_before, text, at = lines_before + text.count("\n", 0, at), text[at:] + more, 0
        else:
            raise UserError(f"{where(fault.pos)} is not valid JSON: {fault.msg}. Mend it there.")
    if any(rest.strip() for rest in chain([text[at + 1 :]], pieces)):
        raise UserError(f"{where(at)} is not valid JSON: more follows the array. Mend it there.")
