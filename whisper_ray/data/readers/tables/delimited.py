"""Splits CSV and TSV files into cells, finding the delimiter and the style of quoting."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from whisper_ray.data.readers.files.textfile import LONGEST_LINE, read_lines
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

DELIMITERS = "\t,;|"
SNIFFED_LINES = 50
MOST_COLUMNS = 10_000
_MOST_LINES = 1_000_000  # that the quoted cells of one row run over
_SNIFFED_CHARACTERS = 2**18  # of each line

csv.field_size_limit(LONGEST_LINE + 1)  # the default, 128 KiB, is less than a long document


def read_cells(
    path: Location, encoding: str | None, delimiter: str, by_spreadsheet: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on.

    `by_spreadsheet` says that its writer may have quoted a cell for a mere comma or semicolon.
    """
    lines = partial(read_lines, path, encoding)
    # Tab-separated files are often not quoted at all. Read as CSV, a sentence that starts with
    # a lone quote would swallow the rows after it.
    if delimiter in ",;" or _is_quoted(lines(), delimiter, by_spreadsheet):
        rows = _split_quoted(path, lines(), delimiter)
    else:
        rows = enumerate((line.rstrip("\n").split(delimiter) for line in lines()), 1)
    for line, cells in rows:
        if len(cells) > MOST_COLUMNS:
            raise too_wide(f"{path}, line {line}")
        is_excel_hint = line == 1 and delimiter.join(cells) == f"sep={delimiter}"
        if any(map(str.strip, cells)) and not is_excel_hint:
            yield line, cells


def too_wide(where: str) -> UserError:
    return UserError(
        f"{where} has over {MOST_COLUMNS:,} columns, which is the limit. "
        "Keep only those that are needed."
    )


def find_delimiter(
    path: Location, encoding: str | None, is_header: Callable[[list[str]], bool]
) -> str:
    """The one that reveals a known header, else the one that splits the most lines alike.

    The suffix cannot say: LJSpeech's .csv has bars, and a European Excel's has semicolons.
    `csv.Sniffer` takes the commas in sentences for delimiters, and stops at a title row.
    """
    start = islice(read_lines(path, encoding), SNIFFED_LINES)
    lines = [line[:_SNIFFED_CHARACTERS] for line in start if line.strip()]
    if lines and re.match(r'\s*{\s*"', lines[0]):
        raise UserError(f"{path} holds JSON, and is not named so. Rename it to end in .jsonl.")

    def evidence(delimiter: str) -> tuple[bool, bool, int]:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
        widths = [len(row) for row in rows if len(row) > 1]
        tabbed = delimiter == "\t" and 2 * sum("\t" in line for line in lines) > len(lines)
        after_ids = delimiter == "|" and all(re.match(r"[^\s,;|]+\|", line) for line in lines)
        return (
            any(is_header(row) for row in rows if len(row) <= MOST_COLUMNS),
            tabbed or after_ids,
            max(map(widths.count, widths), default=0),
        )

    return max(DELIMITERS, key=evidence)


def _split_quoted(
    path: Location, lines: Iterable[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    start, size = 1, 0

    def trimmed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > LONGEST_LINE:
                raise csv.Error(f"the row is over {LONGEST_LINE:,} characters, which is the limit")
            if size > _MOST_LINES and reader.line_num + 1 - start >= _MOST_LINES:
                raise csv.Error(f"the row is over {_MOST_LINES:,} lines, which is the limit")
            yield line.rstrip(" \n") + "\n"  # spaces may follow a closing quote

    reader = csv.reader(trimmed(), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield start, cells
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: a quoted cell does not close where it should ({error}).\n"
            'Put quotes round the whole cell and double those inside it: "say ""hi"" now".'
        ) from None


def _is_quoted(lines: Iterable[str], delimiter: str, by_spreadsheet: bool) -> bool:
    """True if every quote is where a CSV writer puts it, and such a writer had a reason for one."""
    cell = rf'(?:"(?:[^"]++|"")*+"|[^"{re.escape(delimiter)}\n]*+)'
    well_formed = re.compile(rf"{cell}(?:{re.escape(delimiter)}{cell})*+ *\n?")
    reasons = {'"', "\n", delimiter, *(",;" if by_spreadsheet else "")}
    had_reason, pending, quotes = False, list[str](), 0
    for line in lines:
        if not pending and '"' not in line:
            continue
        if pending and (len(pending) > _MOST_LINES or delimiter in line.partition('"')[0]):
            return False  # not a cell that runs over lines, but the next row
        pending.append(line)
        quotes += line.count('"')
        if quotes % 2:
            continue
        record = "".join(pending)
        if quotes:
            if len(record) > LONGEST_LINE or not well_formed.fullmatch(record):
                return False
            cells = next(csv.reader([record], delimiter=delimiter))
            all_quoted = len(cells) > 1 and quotes >= 2 * len(cells)
            had_reason |= all_quoted or any(reasons & set(text) for text in cells)
        pending, quotes = [], 0
    return had_reason and not pending
