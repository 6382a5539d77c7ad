"""Picks the wanted columns out of a CSV, TSV, JSON Lines, Parquet or Arrow file."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.textfile import is_text
from whisper_ray.data.readers.tables import columnar, delimited
from whisper_ray.data.readers.tables.delimited import MOST_COLUMNS, SNIFFED_LINES, too_wide
from whisper_ray.data.readers.tables.headers import are_serials, heading, may_be_header, readings
from whisper_ray.data.readers.tables.json_rows import is_json, json_rows
from whisper_ray.data.rows import Note, Reject
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.locations import Location

Objects = Iterator[tuple[int, Any]]
"""The rows of a JSON, Parquet or Arrow file, each with its number."""
Unfold = Callable[[Objects], Objects]
TableRows = Iterator["TableRow | Reject | Note"]


@dataclass(frozen=True)
class Column:
    """A column that a reader wants, and how to find it."""

    role: str  # its key in `TableRow.cells`
    names: tuple[str, ...]  # usual headings, the likeliest first
    key: str | None = None  # the field of `data` that names it; a column with one is required
    is_last: bool = False  # it has no name, and is found only in a table with no header
    is_prose: bool = False  # so a column of row numbers is not it
    holds: re.Pattern[str] | None = None  # finds it by its cells, if no heading does


@dataclass(slots=True)
class TableRow:
    line: int
    cells: dict[str, str]  # by role: each column's text, which is empty where the row has none
    extra: dict[str, Any]  # by name: the cells that `Table.keeps`


@dataclass(frozen=True)
class Table:
    """The wanted columns of one file."""

    path: Location
    columns: Sequence[Column]
    data: DataConfig
    keeps: Callable[[str], bool] | None = None
    """Which other cells to keep, by their names. Without a header, it keeps each number."""

    def read(self, by_spreadsheet: bool = True, unfold: Unfold = iter) -> TableRows:
        """`unfold` may make several rows of an object. See `read_cells` for `by_spreadsheet`."""
        path, encoding = self.path, self.data.encoding
        if columnar.is_columnar(path):
            return self.from_objects(unfold(columnar.rows(path)))
        if is_json(path):
            return self.from_objects(unfold(json_rows(path, self.data)))
        delimiter = delimited.find_delimiter(path, encoding, self._is_header)
        return self._from_cells(delimited.read_cells(path, encoding, delimiter, by_spreadsheet))

    @cached_property
    def _required(self) -> list[Column]:
        return [column for column in self.columns if column.key]

    def from_objects(self, rows: Objects) -> Iterator[TableRow | Reject]:
        """One row or reject for each, in order."""
        flat = ((n, self._flat(n, row) if isinstance(row, dict) else None) for n, row in rows)
        start = list(islice(flat, SNIFFED_LINES))
        # Any one row may lack a key, so the columns are chosen from several.
        objects = [{heading(k): v for k, v in row.items()} for _, row in start if row is not None]
        headings = list(dict.fromkeys(name for cells in objects for name in cells))
        sample = [[cells.get(name) for name in headings] for cells in objects]
        places = self._require(headings, sample) if objects else {}
        chosen = {c.role: headings[places[c.role]] for c in self._required if c.role in places}

        @lru_cache(maxsize=64)
        def keys_among(keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
            key_of = {heading(key): key for key in keys}
            present = list(key_of)
            names = {role: present[at] for role, at in self._locate(present).items()} | chosen
            found = {role: key_of[name] for role, name in names.items() if name in key_of}
            return found, self._kept(key for key in keys if key not in found.values())

        for line, row in chain(start, flat):
            if row is None:
                yield Reject(line, "malformed", "this is not a JSON object")
                continue
            keys, kept = keys_among(tuple(row))
            cells = {role: row[key] for role, key in keys.items()}
            yield self._row(line, cells, {name: row[name] for name in kept} if kept else {})

    def _from_cells(self, rows: Iterator[tuple[int, list[str]]]) -> TableRows:
        start = list(islice(rows, SNIFFED_LINES))
        if not start:
            return
        header, first_row = self._find_header([cells for _, cells in start])
        sample = [cells for _, cells in start[first_row:]]
        if header is None:
            widths = [len(cells) for cells in sample]
            width, places = max(widths, key=widths.count), self._by_position(sample)
            numbers = {str(n + 1): n for n, c in enumerate(sample[0]) if c.strip()[:1].isdigit()}
            spare = {name: at for name, at in numbers.items() if at not in places.values()}
            kept = spare if self.keeps else {}
            places |= {column.role: width - 1 for column in self.columns if column.is_last}
        else:
            width, places = len(header), self._require(list(map(heading, header)), sample)
            spare = {n.strip(): at for at, n in enumerate(header) if at not in places.values()}
            kept = {name: spare[name] for name in self._kept(spare)}
            while not header[width - 1].strip() and width - 1 > max(places.values()):
                width -= 1  # a delimiter at the end of the header makes no column
            if self.data.header == "auto" and all(map(self._number, self._required)):
                yield Note(
                    f"{self.path}, line {start[first_row - 1][0]} is taken for a header. "
                    "If it is a row of data, set data.header=false."
                )
        for line, cells in start[: max(first_row - 1, 0)]:
            if sum(bool(cell.strip()) for cell in cells) >= max(width, 2):  # too full for a title
                detail = f"the row is above line {start[first_row - 1][0]}, the seeming header"
                yield Reject(line, "malformed", detail, "If there is none, set data.header=false.")
        for line, cells in chain(start[first_row:], rows):
            if cells == header:
                continue  # tables that were joined repeat their header
            if (count := len(cells)) > width and any(map(str.strip, cells[width:])):
                detail = f"the row has {count} cells, and the table {width} columns"
                remedy = "Put quotes round a text that holds the delimiter."
                yield Reject(line, "malformed", detail, remedy)
                continue
            wanted = {role: cells[at] for role, at in places.items() if at < count}
            extra = {name: cells[at] for name, at in kept.items() if at < count} if kept else {}
            yield self._row(line, wanted, extra)

    def _is_header(self, cells: list[str]) -> bool:
        places = self._locate(list(map(heading, cells)), by_number=False)
        named = [column.role in places for column in self._required if not self._number(column)]
        return bool(named) and all(named)

    def _find_header(self, rows: list[list[str]]) -> tuple[list[str] | None, int]:
        """The header, if there is one, and the position of the first row of data."""
        if self.data.header is False:
            return None, 0
        for position, cells in enumerate(rows):
            if self._is_header(cells):
                return cells, position + 1  # what stands above it is a title
        known = {name for column in self._required for name in column.names}
        filled = (sum(bool(cell.strip()) for cell in cells) for cells in rows)
        titles = next((at for at, count in enumerate(filled) if count >= len(self._required)), 0)
        named = any(self._stated(column) and not self._number(column) for column in self._required)
        if named or may_be_header(rows[titles:], known):
            return rows[titles], titles + 1
        return (rows[0], 1) if titles or self.data.header is True else (None, 0)

    def _kept(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.keeps, names)) if self.keeps else []

    def _flat(self, line: int, row: dict[Any, Any]) -> dict[str, Any]:
        if len(cells := flattened(row)) > MOST_COLUMNS:
            raise too_wide(f"{self.path}, line {line}")
        return cells

    def _stated(self, column: Column) -> str | None:
        return getattr(self.data, column.key) if column.key else None

    def _names(self, column: Column) -> tuple[str, ...]:
        return (heading(stated),) if (stated := self._stated(column)) else column.names

    def _number(self, column: Column) -> int:
        stated = self._stated(column) or ""
        return int(stated) if stated.isdecimal() else 0

    def _by_position(self, sample: list[list[str]]) -> dict[str, int]:
        for column in self._required:
            if self._stated(column) and not self._number(column):
                raise UserError(
                    f"data.{column.key}={self._stated(column)}: {self.path} is read without a "
                    "header. Give the column's number, from 1."
                )
        taken = {self._number(column) for column in self._required}
        free = (number for number in range(1, 2 * len(self._required) + 1) if number not in taken)
        places = {c.role: (self._number(c) or next(free)) - 1 for c in self._required}
        for column in self._required:
            cells = [row[places[column.role]] for row in sample if len(row) > places[column.role]]
            has_choice = not self._stated(column) and len(sample[0]) > len(self._required)
            if column.is_prose and has_choice and are_serials(cells):
                raise UserError(
                    f"{self.path} has no header, and its column {places[column.role] + 1} "
                    f"({cells[0][:40]!r}) does not look like a {column.names[0]}. Give the right "
                    f"ones by number: {' '.join(f'data.{c.key}=N' for c in self._required)}."
                )
        return places

    def _locate(self, headings: list[str], by_number: bool = True) -> dict[str, int]:
        places: dict[str, int] = {}
        for column in sorted(self.columns, key=lambda column: not self._stated(column)):
            found = [headings.index(name) for name in self._names(column) if name in headings]
            if by_number and 0 < self._number(column) <= len(headings):
                found.append(self._number(column) - 1)
            if free := [at for at in found if at not in places.values()]:
                places[column.role] = free[0]
        for column in (c for c in self._required if c.role not in places):
            free = [at for at in range(len(headings)) if at not in places.values()]
            for name in self._names(column):
                if found := [at for at in free if name in readings(headings[at][:200])]:
                    places |= {} if found[1:] else {column.role: found[0]}
                    break
        return places

    def _require(self, headings: list[str], sample: Sequence[list[Any]]) -> dict[str, int]:
        places = self._locate(headings)
        for column in self.columns:
            if column.holds and column.role not in places and not self._stated(column):
                cells = ((at, str(cell)) for row in sample[:5] for at, cell in enumerate(row))
                found = {at for at, cell in cells if column.holds.search(cell[-200:])}
                if len(found) == 1 and found <= set(range(len(headings))) - set(places.values()):
                    places[column.role] = found.pop()
        for column in self.columns:
            if column.role in places and headings.count(headings[places[column.role]]) > 1:
                name = headings[places[column.role]]
                raise UserError(f"{self.path} has two columns named {name}. Rename one.")
        missing = [column for column in self._required if column.role not in places]
        if not missing:
            return places
        wanted = self._stated(missing[0]) or missing[0].names[0]
        settings = " ".join(f"data.{column.key}=NAME" for column in missing)
        raise UserError(
            f"{self.path} has no column named {wanted}.{did_you_mean(wanted, headings)} "
            f"Its columns are: {', '.join(name[:40] for name in headings[:20])}.\n"
            f"Set {settings}, or data.header=false if that is a row of data."
        )

    def _row(self, line: int, cells: dict[str, Any], extra: dict[str, Any]) -> TableRow | Reject:
        texts = {}
        for column in self.columns:
            if (value := cells.get(column.role)) is None:
                texts[column.role] = ""
                continue
            if column.holds and isinstance(value, list) and len(value) == 1:
                value = value[0]
            is_valid = is_text(text := str(value))
            if column.key and (not is_valid or isinstance(value, (list, dict, bytes))):
                return Reject(line, "malformed", f"the {column.names[0]} is not one piece of text")
            texts[column.role] = text.strip() if is_valid else ""
        return TableRow(line, texts, extra)


def flattened(row: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """{"translation": {"en": ...}} as {"translation.en": ...}."""
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            cells |= flattened(value, f"{prefix}{name}"[:200] + ".")
            continue
        cells[f"{prefix}{name}"] = value
        if isinstance(value, list) and value and isinstance(value[0], dict):
            # No column can be read from a list, but its names show what it is.
            cells |= {f"{prefix}{name}"[:200] + f".{inner}": value for inner in value[0]}
    return cells
