"""Text files whose lines correspond, such as `train.en` and `train.de`, or `.src` and `.tgt`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record, Reject
from whisper_ray.data.readers.files import each_file
from whisper_ray.data.readers.folders import Entry, walk
from whisper_ray.data.readers.lines import aligned_lines, require_aligned
from whisper_ray.data.readers.split_words import of_split
from whisper_ray.data.readers.table import TABLE_SUFFIXES
from whisper_ray.data.readers.textfile import first_text
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_SOURCES = ("src", "source", "sources", "input", "inputs")
_TARGETS = ("tgt", "trg", "target", "targets", "output", "outputs")
_CODES = (
    "af am ar as az ba be bg bn bo br bs ca cs cy da de dv dz el en eo es et eu fa ff fi fo fr fy "
    "ga gd gl gn gu ha he hi hr ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lb lg ln lo lt "
    "lv mg mi mk ml mn mr ms mt my nb ne nl nn no ny oc om or pa pl ps pt qu ro ru rw sa sd se si "
    "sk sl sn so sq sr ss st su sv sw ta te tg th ti tk tl tn tr tt ug uk ur uz vi wo xh yi yo zh "
    "zu ara ben ces cmn dan deu ell eng fas fin fra fre ger heb hin hun ind ita jpn kor nld pol "
    "por ron rus spa swa swe tam tha tur ukr urd vie yue zho"
)
_SIDE = "|".join((*_SOURCES, *_TARGETS, *_CODES.split()))
_LAST_SUFFIX = re.compile(rf"(?<=\.)(?:(?:{_SIDE})(?:[-_][a-z]{{2,4}})?|[a-z]{{3}}_[a-z]{{4}})$")
_ONLY_TABLES = tuple(suffix for suffix in TABLE_SUFFIXES if suffix != ".txt")
_TABLE_START = re.compile(  # of JSON, or a header
    r'\[?\s*{\s*"|"?[a-z_]+"?([,;]"?[a-z_]+"?)+\n|(source|text)\n', re.IGNORECASE
)
_SNIFFED_LINES = 20

Sides = dict[str, Location]  # by language, or by `src` and `tgt`


def sides_of(path: Location, split: Split, data: DataConfig) -> tuple[list[Sides], list[Note]]:
    """The groups of aligned files that a file or a folder means. Empty, if it means a table."""
    if not path.is_dir():
        if not (place := _place(path.name, data)) or _is_a_table(path, data):
            return [], []
        group = _groups(path.parent, walk(path.parent, depth=0), data).get(place[0], {})
        group[place[1]] = path
        return [group] if len(group) > 1 or not place[0].endswith(".txt") else [], []
    groups = groups_in(path, data)
    chosen, notes = of_split(path, list(groups), split, data) if groups else ([], [])
    return [groups[key] for key in chosen], notes


def groups_in(folder: Location, data: DataConfig) -> dict[str, Sides]:
    groups = {key: g for key, g in _groups(folder, walk(folder), data).items() if len(g) > 1}
    first = next(iter(groups.values()), {})
    return {} if any(_is_a_table(file, data) for file in first.values()) else groups


def files_beside(file: Location) -> list[Location]:
    """All that could be another side of this one, whatever the settings."""

    def kin(name: str) -> str:
        stem, suffix = posixpath.splitext(name.lower().removesuffix(".gz"))
        return suffix if suffix == ".txt" else stem

    if file.name.lower().removesuffix(".gz").endswith(_ONLY_TABLES):
        return []
    names = (entry.name for entry in walk(file.parent, depth=0, insists=False))
    return [file.parent / name for name in names if kin(name) == kin(file.name)]


def read_aligned(
    path: Location, split: Split, data: DataConfig
) -> tuple[Location, Iterator[Record]] | None:
    """None, if `path` means a table."""
    groups, notes = sides_of(path, split, data)
    sources = [(_source(path, sides, split, data), sides) for sides in groups]
    by_file = {sides[source]: (source, sides) for source, sides in sources}
    read = partial(_records, split=split, data=data)
    return (
        each_file(path, list(by_file), notes, lambda file: read(*by_file[file])) if groups else None
    )


def _records(source: str, sides: Sides, split: Split, data: DataConfig) -> Iterator[Record]:
    if split == "input":
        lines = enumerate(aligned_lines(sides[source], data.encoding), 1)
        yield from ({"line": n, "id": str(n), "source": s, "target": ""} for n, s in lines if s)
        return
    target = _target(sides, source, data)
    require_aligned(sides[source], sides[target], data.encoding)
    if source not in _SOURCES and not data.source_column:
        yield Note(
            f"{sides[source].name} is the source and {sides[target].name} the target. "
            f"For the reverse, set data.source_column={target}."
        )
    pairs = zip(*(aligned_lines(sides[s], data.encoding) for s in (source, target)), strict=False)
    for line, (first, second) in enumerate(pairs, 1):
        if first and second:
            yield {"line": line, "id": str(line), "source": first, "target": second}
        elif first or second:
            file = sides[target if first else source]
            yield Reject(
                line, "no_text", "the line is empty, and its partner is not", file=str(file)
            )


def _source(path: Location, sides: Sides, split: Split, data: DataConfig) -> str:
    if data.source_column:
        return _named(sides, "source_column", data.source_column)
    given = [side for side, file in sides.items() if file == path]
    left = [side for side in sides if side != (data.target_column or "").lower()]
    for choice in (
        given * (split == "input"),
        [side for side in left if side in _SOURCES],
        [side for side in given if side in left and side not in _TARGETS],
        [side for side in left if side not in _TARGETS],
    ):
        if len(choice) == 1:
            return choice[0]
    if len(sides) == 1:
        raise _alone(sides)
    raise _which(sides, "source_column", list(sides))


def _target(sides: Sides, source: str, data: DataConfig) -> str:
    if not (left := {side: file for side, file in sides.items() if side != source}):
        raise _alone(sides)
    if data.target_column:
        return _named(left, "target_column", data.target_column)
    if len(choice := [side for side in left if side in _TARGETS] or list(left)) > 1:
        raise _which(sides, "target_column", choice)
    return choice[0]


def _named(sides: Sides, key: str, name: str) -> str:
    if name.lower() not in sides:
        raise _which(sides, key, list(sides))
    return name.lower()


def _which(sides: Sides, key: str, choices: list[str]) -> UserError:
    files = list(sides.values())
    return UserError(
        f"{files[0].parent} has the line-aligned files {', '.join(f.name for f in files[:8])}. "
        f"Say which is the {key.partition('_')[0]}: set data.{key} to {' or '.join(choices[:8])}."
    )


def _alone(sides: Sides) -> UserError:
    return UserError(
        f"{next(iter(sides.values()))} has one side of each pair. Put the other beside it, with "
        "the same name but for its language, and set data.target_column to that language."
    )


def _groups(folder: Location, entries: list[Entry], data: DataConfig) -> dict[str, Sides]:
    groups: dict[str, Sides] = defaultdict(dict)
    for name, _ in entries:
        if place := _place(name, data):
            groups[place[0]].setdefault(place[1], folder / name)
    return groups


def _place(name: str, data: DataConfig) -> tuple[str, str] | None:
    """`train.*` and `en`, of `train.en`. In a .txt file's name, the side is its last such word."""
    inside, _, own = name.lower().removesuffix(".gz").rpartition("/")
    stem, suffix = posixpath.splitext(own)
    if own.endswith(_ONLY_TABLES):
        return None
    named = [side.lower() for side in (data.source_column, data.target_column) if side]
    if suffix == ".txt":
        words = list(re.finditer(r"[a-z0-9]+", stem))[::-1]
        for sides in (_SOURCES + _TARGETS, named, _CODES.split()):
            if word := next((word for word in words if word[0] in sides), None):
                return posixpath.join(inside, f"{own[: word.start()]}*{own[word.end() :]}"), word[0]
        return None
    is_side = _LAST_SUFFIX.search(own) or suffix[1:] in named
    return (posixpath.join(inside, f"{stem}.*"), suffix[1:]) if is_side else None


def _is_a_table(file: Location, data: DataConfig) -> bool:
    start = first_text(file, data.encoding)
    lines = [line for line in start.split("\n")[:_SNIFFED_LINES] if line.strip()]
    is_split = any(lines and all(mark in line for line in lines) for mark in "\t|")
    return is_split or bool(_TABLE_START.match(start))
