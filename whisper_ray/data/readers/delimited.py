"""Splits CSV and TSV files into cells, finding the delimiter and the style of quoting."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from whisper_ray.data.readers.textfile import LONGEST_LINE, read_lines
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

DELIMITERS = "\t,;|"
SNIFFED_LINES = 50

csv.field_size_limit(LONGEST_LINE + 1)  # the default, 128 KiB, is less than a long document


def read_cells(
    path: Location, encoding: str | None, delimiter: str, *, by_spreadsheet: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""

    def lines() -> Iterator[str]:
        return read_lines(path, encoding)

    # Tab-separated files are often not quoted at all. Read as CSV, a sentence that starts with
    # a lone quote would swallow the rows after it.
    if delimiter in ",;" or _is_quoted(lines(), delimiter, by_spreadsheet):
        rows = _split_quoted(path, lines(), delimiter)
    else:
        rows = enumerate((line.rstrip("\n").split(delimiter) for line in lines()), 1)
    for line, cells in rows:
        is_excel_hint = line == 1 and delimiter.join(cells) == f"sep={delimiter}"
        if any(cell.strip() for cell in cells) and not is_excel_hint:
            yield line, cells


def find_delimiter(
    path: Location, encoding: str | None, is_header: Callable[[list[str]], bool]
) -> str:
    """The one that reveals a known header, else the one that splits the most lines alike."""
    lines = [line for line in islice(read_lines(path, encoding), SNIFFED_LINES) if line.strip()]

    def evidence(delimiter: str) -> tuple[bool, bool, int]:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
        widths = [len(row) for row in rows if len(row) > 1]
        tabbed = delimiter == "\t" and 2 * sum("\t" in line for line in lines) > len(lines)
        after_ids = delimiter == "|" and all(re.match(r"[^\s,;|]+\|", line) for line in lines)
        return (
            any(map(is_header, rows)),
            tabbed or after_ids,
            max(map(widths.count, widths), default=0),
        )

    return max(DELIMITERS, key=evidence)


def _split_quoted(
    path: Location, lines: Iterable[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Spaces after a closing quote, at the end of a line, are no reason to refuse a file.
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=delimiter, strict=True, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: a quoted cell does not close where it should ({error}).\n"
            'Put quotes round the whole cell and double those inside it: "say ""hi"" now".'
        ) from None


def _is_quoted(lines: Iterable[str], delimiter: str, by_spreadsheet: bool) -> bool:
    """True if every quote is where a CSV writer puts it, and such a writer had a reason for one."""
    cell = rf'(?:"(?:[^"]|"")*+"|[^"{re.escape(delimiter)}\n]*+)'
    well_formed = re.compile(rf"{cell}(?:{re.escape(delimiter)}{cell})*+ *\n?")
    reasons = {'"', "\n", delimiter, *(",;" if by_spreadsheet else "")}
    had_reason, pending, quotes = False, list[str](), 0
    for line in lines:
        if pending and delimiter in line.partition('"')[0]:
            return False  # not a cell that runs over lines, but the next row
        pending.append(line)
        quotes += line.count('"')
        if quotes % 2:
            continue
        record = "".join(pending)
        if quotes:
            if not well_formed.fullmatch(record):
                return False
            cells = next(csv.reader([record], delimiter=delimiter))
            all_quoted = len(cells) > 1 and quotes >= 2 * len(cells)
            had_reason |= all_quoted or any(reasons & set(text) for text in cells)
        pending, quotes = [], 0
    return had_reason and not pending
