"""Picks the wanted columns out of a CSV, TSV, JSON Lines, Parquet or Arrow file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Reject
from whisper_ray.data.readers import columnar
from whisper_ray.data.readers.delimited import SNIFFED_LINES, find_delimiter, read_cells
from whisper_ray.data.readers.objects import is_json, json_rows
from whisper_ray.data.readers.textfile import is_text
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.locations import Location, children
from whisper_ray.task import Example

TABLE_SUFFIXES = (".tsv", ".csv", ".jsonl", ".json", ".parquet", ".txt")


@dataclass(frozen=True)
class Column:
    role: str  # the key in each record
    names: tuple[str, ...]  # usual headings, the likeliest first
    key: str | None = None  # the field of `data` that names it; a column with one is required
    is_last: bool = False  # it has no name, and is found only in a table with no header


def read_table(
    path: Location, columns: Sequence[Column], data: DataConfig, *, by_spreadsheet: bool = True
) -> Iterator[Example | Reject]:
    """Records of `line` and each column's text, which is empty where the row has none."""
    table = _Table(path, columns, data)
    if columnar.is_columnar(path):
        return table.from_objects(columnar.rows(path))
    if is_json(path, data):
        return table.from_objects(json_rows(path, data))
    delimiter = find_delimiter(path, data.encoding, table.is_header)
    return table.from_cells(
        read_cells(path, data.encoding, delimiter, by_spreadsheet=by_spreadsheet)
    )


def read_objects(
    path: Location, rows: Iterable[tuple[int, Any]], columns: Sequence[Column], data: DataConfig
) -> Iterator[Example | Reject]:
    """One record or reject for each numbered mapping, in order."""
    return _Table(path, columns, data).from_objects(iter(rows))


def named_table(folder: Location, stems: Sequence[str]) -> Location | None:
    """The table in a folder that has the first of these names."""
    files = {file.name.lower(): file for file in children(folder)}
    names = (s + suffix + gz for gz in ("", ".gz") for s in stems for suffix in TABLE_SUFFIXES)
    return next((files[name] for name in names if name in files), None)


def find_table(folder: Location, stems: Sequence[str]) -> Location:
    if table := named_table(folder, stems):
        return table
    tables = [file.name for file in children(folder) if file.suffix.lower() in TABLE_SUFFIXES]
    holds = f"It holds {', '.join(tables[:8])}" if tables else "It holds no table"
    raise UserError(
        f"{folder} has no table named {' or '.join(stems)}. {holds}. "
        "Give the path of a CSV, TSV, JSON Lines or Parquet file."
    )


@lru_cache(maxsize=1024)
def _heading(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@dataclass(frozen=True)
class _Table:
    path: Location
    columns: Sequence[Column]
    data: DataConfig

    def from_objects(self, rows: Iterator[tuple[int, Any]]) -> Iterator[Example | Reject]:
        start = list(islice(rows, SNIFFED_LINES))
        # Any one row may lack a key, so the columns are chosen from several.
        objects = [_cells(row) for _, row in start if isinstance(row, dict)]
        headings = list(dict.fromkeys(name for cells in objects for name in cells))
        required = {column.role for column in self.columns if column.key}
        places = self._require(headings) if objects else {}
        chosen = {role: headings[at] for role, at in places.items() if role in required}

        @lru_cache(maxsize=64)
        def names_among(present: tuple[str, ...]) -> dict[str, str]:
            return {role: present[at] for role, at in self._locate(list(present)).items()} | chosen

        for line, row in chain(start, rows):
            if not isinstance(row, dict):
                yield Reject(line, "malformed", "this is not a JSON object")
                continue
            cells = _cells(row)
            names = names_among(tuple(cells))
            yield self._record(line, {role: cells.get(name) for role, name in names.items()})

    def from_cells(self, rows: Iterator[tuple[int, list[str]]]) -> Iterator[Example | Reject]:
        start = list(islice(rows, SNIFFED_LINES))
        if not start:
            return
        header, first_row = self._find_header([cells for _, cells in start])
        if header is None:
            widths = [len(cells) for _, cells in start]
            width, places = max(widths, key=widths.count), self._by_position()
            places |= {column.role: width - 1 for column in self.columns if column.is_last}
        else:
            width, places = len(header), self._require([_heading(name) for name in header])
            while not header[width - 1].strip() and width - 1 > max(places.values()):
                width -= 1  # a delimiter at the end of the header makes no column
        for line, cells in start[: max(first_row - 1, 0)]:
            if sum(bool(cell.strip()) for cell in cells) >= max(width, 2):  # too full for a title
                detail = f"the row is above line {start[first_row - 1][0]}, the seeming header"
                yield Reject(line, "malformed", detail, "If there is none, set data.header=false.")
        for line, cells in chain(start[first_row:], rows):
            if cells == header:
                continue  # tables that were joined repeat their header
            if any(cell.strip() for cell in cells[width:]):
                yield Reject(
                    line,
                    "malformed",
                    f"the row has {len(cells)} cells, and the table {width} columns",
                    "Put quotes round a text that holds the delimiter.",
                )
            else:
                yield self._record(
                    line, {role: cells[at] for role, at in places.items() if at < len(cells)}
                )

    def is_header(self, cells: list[str]) -> bool:
        places = self._locate([_heading(cell) for cell in cells], by_number=False)
        required = [column for column in self.columns if column.key]
        named = [column.role in places for column in required if not self._number(column)]
        return bool(named) and all(named)

    def _find_header(self, rows: list[list[str]]) -> tuple[list[str] | None, int]:
        """The header, if there is one, and the position of the first row of data."""
        if self.data.header is False:
            return None, 0
        for position, cells in enumerate(rows):
            if self.is_header(cells):
                return cells, position + 1  # what stands above it is a title
        first = [cell.strip() for cell in rows[0] if cell.strip()]
        could_be_names = all(re.fullmatch(r"[^\W\d][\w-]*( [\w-]+)?", cell) for cell in first)
        named = any(self._stated(c) and not self._number(c) for c in self.columns)
        if (
            self.data.header is True
            or could_be_names
            or named
            or len(first) < sum(bool(c.key) for c in self.columns)
        ):
            return rows[0], 1
        return None, 0

    def _stated(self, column: Column) -> str | None:
        return getattr(self.data, column.key) if column.key else None

    def _number(self, column: Column) -> int:
        stated = self._stated(column) or ""
        return int(stated) if stated.isdecimal() else 0

    def _by_position(self) -> dict[str, int]:
        required = [column for column in self.columns if column.key]
        for column in required:
            if self._stated(column) and not self._number(column):
                raise UserError(
                    f"data.{column.key}={self._stated(column)}: {self.path} is read without a "
                    "header. Give the column's number, from 1."
                )
        taken = {self._number(column) for column in required}
        free = (number for number in range(1, 2 * len(required) + 1) if number not in taken)
        return {column.role: (self._number(column) or next(free)) - 1 for column in required}

    def _locate(self, headings: list[str], by_number: bool = True) -> dict[str, int]:
        places: dict[str, int] = {}
        for column in sorted(self.columns, key=lambda column: not self._stated(column)):
            stated = self._stated(column)
            names = (_heading(stated),) if stated else column.names
            found = [headings.index(name) for name in names if name in headings]
            if by_number and 0 < self._number(column) <= len(headings):
                found.append(self._number(column) - 1)
            if free := [at for at in found if at not in places.values()]:
                places[column.role] = free[0]
        return places

    def _require(self, headings: list[str]) -> dict[str, int]:
        places = self._locate(headings)
        for column in self.columns:
            if column.role in places and headings.count(headings[places[column.role]]) > 1:
                name = headings[places[column.role]]
                raise UserError(f"{self.path} has two columns named {name}. Rename one.")
        missing = [column for column in self.columns if column.key and column.role not in places]
        if not missing:
            return places
        wanted = self._stated(missing[0]) or missing[0].names[0]
        settings = " ".join(f"data.{column.key}=NAME" for column in missing)
        raise UserError(
            f"{self.path} has no column named {wanted}.{did_you_mean(wanted, headings)} "
            f"Its columns are: {', '.join(heading[:40] for heading in headings[:20])}.\n"
            f"Set {settings}, or data.header=false if that is a row of data."
        )

    def _record(self, line: int, cells: dict[str, Any]) -> Example | Reject:
        record: Example = {"line": line}
        for column in self.columns:
            value = cells.get(column.role)
            text = "" if value is None else str(value)
            if column.key and (isinstance(value, list | dict | bytes) or not is_text(text)):
                return Reject(line, "malformed", f"the {column.names[0]} is not one piece of text")
            record[column.role] = text.strip() if is_text(text) else ""
        return record


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    """By heading, with {"translation": {"en": ...}} as {"translation.en": ...}."""
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            cells |= {f"{name}.{inner}": cell for inner, cell in value.items()}
        else:
            cells[name] = value
    return {_heading(str(name)): value for name, value in cells.items()}
