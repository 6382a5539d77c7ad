"""JSON Lines files, and JSON arrays."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.textfile import first_text, read_lines, read_text
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

LARGEST_ARRAY = 2**31  # characters; unlike lines, an array is parsed whole
# Numbers keep their spelling: an id of 1.50 is not 1.5. NaN is how pandas writes "none".
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def is_json(path: Location, data: DataConfig) -> bool:
    is_named = path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    return is_named or bool(re.match(r'{\s*"', first_text(path, data.encoding)))


def parse_json(text: str) -> Any:
    return _DECODER.decode(text)


def json_rows(path: Location, data: DataConfig) -> Iterator[tuple[int, Any]]:
    """JSON Lines; or one array of objects, whose "lines" are then its items."""
    if first_text(path, data.encoding).startswith("["):
        try:
            yield from enumerate(parse_json(read_text(path, data.encoding, LARGEST_ARRAY)), 1)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON: {error}. Mend it there.") from None
        return
    lines = ((n, line) for n, line in enumerate(read_lines(path, data.encoding), 1) if line.strip())
    first = list(islice(lines, 1))
    if first and first[0][1].strip() == "{":
        raise UserError(f"{path}, line {first[0][0]}: write each object on one line (JSON Lines).")
    for number, line in chain(first, lines):
        try:
            yield number, parse_json(line)
        except (ValueError, RecursionError):
            yield number, None
