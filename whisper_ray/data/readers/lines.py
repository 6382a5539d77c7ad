"""The lines of two files that correspond by their numbers alone."""

from collections.abc import Iterator
from itertools import chain, islice

from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.errors import UserError
from whisper_ray.locations import Location


def aligned_lines(file: Location, encoding: str | None) -> Iterator[str]:
    """As `wc -l` counts them, for that is how they were aligned: only a line feed ends one."""
    lines = read_lines(file, encoding, newline="\n")
    if len(start := list(islice(lines, 2))) == 1:  # unless the file has no other kind of ending
        start = start[0].split("\r")
    return (line.strip().replace("\r", " ") for line in chain(start, lines))


def require_aligned(first: Location, second: Location, encoding: str | None) -> None:
    """Empty lines at the end of either file do not count against them."""
    counts = [_count(file, encoding) for file in (first, second)]
    if counts[0] != counts[1]:
        raise UserError(
            f"{first} has {counts[0]:,} lines and {second.name} has {counts[1]:,}, so they "
            "do not correspond. Give each pair one line in each file."
        )


def _count(file: Location, encoding: str | None) -> int:
    return max((n for n, text in enumerate(aligned_lines(file, encoding), 1) if text), default=0)
