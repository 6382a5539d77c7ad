"""Reads a column's name as a time: whether it is a start, an end or both, and in what unit."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.tables.headers import heading
from whisper_ray.data.rows import seconds
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.locations import Location

Cells = Mapping[str, Any]

# These are times whatever they hold, and come before any others.
_PLAIN = {
    "start": ("offset", "start", "start_time", "begin", "begin_time"),
    "end": ("end", "end_time", "stop"),
    "duration": ("duration",),
}
_ROLES = {
    "start": "start|beginning|begin|beg|offset|onset|from|xmin|tmin|t0",
    "end": "ending|end|stop|finish|to|xmax|tmax|t1",
    "duration": "duration|dur|length",
    "both": "timestamps?|times?|timespan|span|interval|range|segment|offsets|startend",
}
_PER_SECOND = {
    "s|secs?|seconds?|ssmsec|h*m+s+(?<=mss)[a-z]*": 1,
    "ms|msecs?|millis|millisecs?|milliseconds?": 1000,
    "cs|centiseconds?": 100,
    "us|usecs?|micros|microseconds?": 10**6,
    "ticks": 10**7,
    "ns|nanos|nanoseconds?": 10**9,
    "mins?|minutes?": 1 / 60,
    "samples?|frames?|idx|index": 0,  # the table has to say how many
}
_UNIT = "|".join(_PER_SECOND)
_TIME = re.compile(
    rf"(?:[td]|ts|time|timestamp|seg|segment|utt|utterance|clip|audio|cue|chunk|sentence|(?P<before>{_UNIT}))??"
    rf"(?:{'|'.join(f'(?P<{role}>{words})' for role, words in _ROLES.items())})"
    rf"(?:time|timestamp|timecode|ts|t|at|point|pos|position|offset)??(?:(?:in)?(?P<after>{_UNIT}))?"
)
_HINT = re.compile(r"start|begin|onset|offset|time|(?<![a-z])(end|stop|in|out|from|to)(?![a-z])")
_COMMON_WORDS = re.compile(r"from|to|length|segment|range|beg|ending|beginning|finish|stop")
_GROUPED = re.compile(r"0|[1-9]\d{0,2}([.,]\d{3})*")
_SPACED = re.compile(r"\d{1,3}([\s'’]\d{3})+")
_MOST_COLUMNS = 100  # of those that look like times, the first so many are weighed
_DATE = re.compile(r"\d{4}-\d\d-|\d\d?/\d\d?/|1\d{9}")
_RATE = re.compile(r"(?:.*\.)?(?:sampl(?:e|ing)_?rate|sr)")
_VALUE = re.compile(r"(?:PT)?(-?[\d.,:]{1,30}(?:e[-+]?\d\d?)?) ?(ms|s|secs?)?", re.I | re.ASCII)
_PAIR = re.compile(r"[(\[]? ?([\d.:]+) ?(?:,|;|-+>?|–| ) ?([\d.:]+|None|null) ?[)\]]?", re.ASCII)


class _Name(NamedTuple):
    role: str  # "" if it only looks like a time
    per_second: float | None = None


@lru_cache(maxsize=1024)
def looks_like_a_time(name: str) -> bool:
    return bool(_read(name).role or _HINT.search(_spaced(name)) or _RATE.fullmatch(heading(name)))


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower()


def _owner_and_own(name: str) -> tuple[str, str]:
    """Of `segment.start`. The dot of `Start (mm:ss.ms)` or of `start.ms` does not count."""
    parts = re.fullmatch(r"([\w.]+)\.(\w+)", name[:200])
    return (parts[1], parts[2]) if parts and not re.fullmatch(_UNIT, parts[2]) else ("", name[:200])


@lru_cache(maxsize=1024)
def _read(name: str) -> _Name:
    owner, own = _owner_and_own(name)
    if not (parts := _TIME.fullmatch(re.sub(r"[\W_]", "", own.lower()))):
        return _Name("", _unit_among(name))
    role, unit = next(role for role in _ROLES if parts[role]), parts["before"] or parts["after"]
    return _Name(role, _unit_among(unit or owner))


def _unit_among(name: str) -> float | None:
    words = re.findall(r"[a-z]+", _spaced(name))
    return next((n for u, n in _PER_SECOND.items() for w in words if re.fullmatch(u, w)), None)


def _halves(cell: Any) -> tuple[Any, Any] | None:
    """Of `[0.5, 3]`, as a list or as text."""
    if isinstance(cell, list):
        return (cell[0], cell[1]) if len(cell) == 2 and _is_number(cell[0]) else None
    pair = _PAIR.fullmatch(cell.strip()) if isinstance(cell, str) and len(cell) < 80 else None
    if not pair or re.fullmatch(r"\d+,\d+", cell.strip()):  # that is a decimal comma
        return None
    return pair[1], pair[2] if pair[2][0] not in "Nn" else None


def _is_number(cell: Any) -> bool:
    return bool(_VALUE.fullmatch(_unspaced(str(cell).strip())))


def _unspaced(text: str) -> str:
    return re.sub(r"\D", "", text) if _SPACED.fullmatch(text) else text


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


class TimeColumns:
    """Those of one table. A row of JSON may bring a name that the earlier ones lacked."""

    def __init__(self, table: Location, data: DataConfig) -> None:
        self._table, self._data = table, data
        self._named = {"start": data.start_column, "end": data.end_column}
        self.are_named = any(self._named.values())
        self._seen: set[str] = set()
        self._grouped: set[str] = set()  # in whose small units "3.300" is thousands
        self._roles: dict[str, str] = {}  # of the columns that may hold times
        self._chosen: dict[str, list[str]] = {}  # by role; a row has any one of the names

    def learn(self, rows: Sequence[Cells]) -> None:
        for name in dict.fromkeys(n for cells in rows for n in cells if n not in self._seen):
            if values := [cells[name] for cells in rows if _text(cells.get(name))]:
                self._seen.add(name)
                role = self._role_of(name, values)
                if role is not None and len(self._roles) < _MOST_COLUMNS:
                    self._roles[name] = role
                    if all(_GROUPED.fullmatch(_text(value)) for value in values):
                        self._grouped.add(name)
                    self._choose()

    def require_those_named(self) -> None:
        for role, name in self._named.items():
            if name and heading(name) not in map(heading, self._roles):
                raise UserError(
                    f"data.{role}_column={name}: {self._table} has no such column."
                    f"{did_you_mean(name, self._roles)} Give its name, or without a header its "
                    "number from 1."
                )

    def names(self, durations: bool = True) -> list[str]:
        return [name for name, role in self._roles.items() if durations or role != "duration"]

    def unused(self) -> list[str]:
        """A duration is left out: alone, it is the length of the file."""
        used = {name for names in self._chosen.values() for name in names}
        unused = [name for name in self.names(durations=False) if name not in used]
        return [] if len(unused) == 1 and unused[0].isdecimal() else unused

    def differ(self, rows: Sequence[Cells]) -> bool:
        """In what are surely times in a recording: not a date, or one `work_time` alone."""
        values = {name: {_text(cells.get(name)) for cells in rows} for name in self._roles}
        names = [n for n, its in values.items() if len(its) > 1 and not _DATE.match(max(its))]
        return len(names) > 1 or any(_read(name).role or self._roles[name] for name in names)

    @property
    def lack_unit(self) -> bool:
        names = self._chosen.get("start") or self._chosen.get("both", [])
        return not self._data.units_per_second and any(_read(n).per_second == 0 for n in names)

    def span(self, cells: Cells) -> tuple[float, float] | None:
        """The start and the end: in seconds, or as they stand if their unit is not known."""
        try:
            times = self._in_seconds(cells, 1) if self.lack_unit else self.of(cells)
            start, end, duration = (float(t or 0) if self.lack_unit else seconds(t) for t in times)
        except ValueError:
            return None
        return (start, end or start + (duration or 0)) if start is not None else None

    def of(self, cells: Cells) -> tuple[str, str, str]:
        """A row's start, end and duration, in seconds. Each is empty if the row has none."""
        for name, cell in cells.items():
            if name not in self._seen and cell not in ("", None):
                self.learn([cells])
        return self._in_seconds(cells, None) if self._chosen else ("", "", "")

    def _in_seconds(self, cells: Cells, rate: float | None) -> tuple[str, str, str]:
        found = {"start": "", "end": "", "duration": ""}
        for role, names in self._chosen.items():
            for name in names:
                if (cell := cells.get(name)) is None or found.get(role):
                    continue
                if role != "both":
                    found[role] = self._scaled(str(cell).strip(), name, cells, rate)
                    continue
                halves = map(_text, _halves(cell) or (cell, cell))
                found["start"], found["end"] = (self._scaled(t, name, cells, rate) for t in halves)
        return found["start"], found["end"], found["duration"]

    def _scaled(self, text: str, name: str, cells: Cells, rate: float | None) -> str:
        per_second = _read(name).per_second
        if not per_second and self._data.units_per_second:
            per_second = self._data.units_per_second
        if per_second is None and text[-1:].isdigit():
            return text
        if not (value := _VALUE.fullmatch(text) or _VALUE.fullmatch(_unspaced(text))):
            return text
        if value[2] or ":" in text:
            per_second = 1000 if (value[2] or "").lower() == "ms" else 1
        elif per_second == 0:
            per_second = rate or self._rate(name, cells)
        if per_second in (None, 1):
            return value[1]
        number = value[1].replace(",", ".")
        if name in self._grouped and (per_second or 1) >= 1000 and _GROUPED.fullmatch(number):
            number = number.replace(".", "")
        try:
            return repr(float(number) / (per_second or 1))
        except ValueError:
            return text

    def _rate(self, name: str, cells: Cells) -> float:
        rates = (_text(cell) for key, cell in cells.items() if _RATE.fullmatch(heading(key)))
        rate = next(rates, "") if "sample" in name.lower() else ""
        if re.fullmatch(r"[1-9]\d{2,6}(\.0)?", rate):
            return float(rate)
        raise UserError(
            f"{self._table} has times in its column {name}, and does not say how many of those "
            "make a second. Set data.units_per_second, as in 16000 for samples at 16 kHz, or "
            "data.whole_files=true if each row is a whole file."
        )

    def _role_of(self, name: str, values: list[Any]) -> str | None:
        """None if the column holds no times, and empty if it holds some of an unknown kind."""
        lists = [value for value in values if isinstance(value, list)]
        are_pairs = any(map(_halves, values)) and all(len(each) == 2 for each in lists)
        for role, stated in self._named.items():
            if stated and heading(stated) == heading(name):
                return "both" if are_pairs and role == "start" else role
        if role := next((role for role, names in _PLAIN.items() if heading(name) in names), ""):
            return role
        role, are_numbers = _read(name).role, any(map(_is_number, values))
        if (role == "both" and are_pairs) or (role in _PLAIN and are_numbers):
            return role
        if _RATE.fullmatch(heading(name)):
            return None
        has_digits = any(re.search(r"\d", _text(value)[:200]) for value in values)
        is_named = role and not _COMMON_WORDS.fullmatch(name.lower())
        return "" if are_numbers or are_pairs or lists or (is_named and has_digits) else None

    def _choose(self) -> None:
        """The first start that has an end or a duration, or is sure enough to need neither."""
        stated, plain = self._stated("start"), self._plain("start")
        has_plain_end = self._plain("end") or self._plain("duration")
        onsets = [n for n in self._having("start") if "onset" in n.lower() and not has_plain_end]
        for start in stated or onsets or plain or self._having("start") + self._having("both"):
            if self._roles[start] == "both":
                self._chosen = {"both": [start]}
                return
            if (ends := self._ends_of(start)) or start in stated + plain:
                self._chosen = {"start": plain if start in plain and not stated else [start]} | ends
                return

    def _ends_of(self, start: str) -> dict[str, list[str]]:
        if stated := self._stated("end"):
            return {"end": stated}
        plain = {role: names for role in ("end", "duration") if (names := self._plain(role))}
        if plain and start in self._plain("start"):
            return plain
        owner = _owner_and_own(start)[0]
        ends = [name for name in self._having("end") if _owner_and_own(name)[0] == owner]
        if "onset" in start.lower():  # beside an onset, an offset is an end
            ends = [name for name in self._having("start") if "offset" in name.lower()] or ends
        if ends:
            return {"end": ends}
        durations = [n for n in self._having("duration") if _owner_and_own(n)[0] in (owner, "")]
        return {"duration": sorted(durations, key=lambda n: "." not in n)} if durations else {}

    def _having(self, role: str) -> list[str]:
        return [name for name, its in self._roles.items() if its == role]

    def _plain(self, role: str) -> list[str]:
        return [n for usual in _PLAIN[role] for n in self._having(role) if heading(n) == usual]

    def _stated(self, role: str) -> list[str]:
        return [name for name in self._roles if heading(name) == heading(self._named[role] or "")]
