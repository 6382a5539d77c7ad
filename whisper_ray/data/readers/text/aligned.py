"""Text files whose lines correspond, such as `train.en` and `train.de`, or `.src` and `.tgt`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from whisper_ray.data.readers.base import Reader, files_of
from whisper_ray.data.readers.files.listing import has_suffix, is_pattern, names_in, walk
from whisper_ray.data.readers.files.search import ONLY_TABLES, Folder, Found
from whisper_ray.data.readers.files.textfile import aligned_lines, first_text, paired_lines
from whisper_ray.data.readers.text.pairs import PairTable, sources_in
from whisper_ray.data.rows import Note, Pair, Record, Reject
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
_TABLE_START = re.compile(  # of JSON, or a header
    r'\[?\s*{\s*"|"?[a-z_]+"?([,;]"?[a-z_]+"?)+\n|(source|text)\n', re.IGNORECASE
)
_SNIFFED_LINES = 20

Sides = dict[str, Location]  # by language, or by `src` and `tgt`


class AlignedFiles(Reader):
    implies_task = False

    def take(self, path: Location) -> Found | None:
        """Each group's source. A folder's table comes first, and a .txt file needs no partner."""
        if (self.split == "input" and has_suffix(path.name, ".txt")) or self._has_table(path):
            return None
        groups, notes = self.groups_of(path), list[Note]()
        if path.is_dir() and groups:
            names, notes = Folder(path, self.split, self.data).choose(list(groups))
            groups = {name: groups[name] for name in names}
        sources = ((self._source(path, sides), sides) for sides in groups.values())
        self._by_file = {sides[source]: (source, sides) for source, sides in sources}
        return (list(self._by_file), notes) if groups else None

    def _has_table(self, path: Location) -> bool:
        with suppress(UserError):
            return path.is_dir() and bool(files_of([PairTable(self.split, self.data)], path))
        return False

    def companions(self, file: Location) -> list[Location]:
        """All that could be another side of this one, whatever the settings."""

        def shared_part(name: str) -> str:
            stem, suffix = posixpath.splitext(name.lower().removesuffix(".gz"))
            return suffix if suffix == ".txt" else stem

        names = [] if has_suffix(file.name, ONLY_TABLES) else names_in(file.parent, strict=False)
        return [file.parent / name for name in names if shared_part(name) == shared_part(file.name)]

    def read(self, file: Location) -> Iterator[Record]:
        data, (source, sides) = self.data, self._by_file[file]
        if self.split == "input":
            yield from sources_in(aligned_lines(file, data.encoding))
            return
        other = sides[target := self._target(sides, source)]
        lines = paired_lines(file, other, data.encoding)
        if source not in _SOURCES and not data.source_column:
            yield Note(
                f"{file.name} is the source and {other.name} the target. "
                f"For the reverse, set data.source_column={target}."
            )
        for line, (first, second) in enumerate(lines, 1):
            if first and second:
                yield Pair(line, str(line), first, second)
            elif first or second:
                detail = "the line is empty, and its partner is not"
                yield Reject(line, "no_text", detail, file=str(other if first else file))

    def groups_of(self, path: Location) -> dict[str, Sides]:
        """A folder's groups of aligned files, or a file's one group, by what their names share."""
        if path.is_dir():
            groups = {key: g for key, g in self._groups(path, None).items() if len(g) > 1}
            first = next(iter(groups.values()), {})
            return {} if any(self._is_a_table(file, first) for file in first.values()) else groups
        place = self._place(path.name)
        if not place or is_pattern(path):
            return {}
        key, side = place
        sides = self._groups(path.parent, 0).get(key, {}) | {side: path}
        is_a_side = len(sides) > 1 or not key.endswith(".txt")
        return {key: sides} if is_a_side and not self._is_a_table(path, sides) else {}

    def _source(self, path: Location, sides: Sides) -> str:
        if self.data.source_column:
            return _named(sides, "source_column", self.data.source_column)
        given = [side for side, file in sides.items() if file == path]
        left = [side for side in sides if side != (self.data.target_column or "").lower()]
        for choice in (
            given * (self.split == "input"),
            [side for side in left if side in _SOURCES],
            [side for side in given if side in left and side not in _TARGETS],
            [side for side in left if side not in _TARGETS],
        ):
            if len(choice) == 1:
                return choice[0]
        _require_a_pair(sides)
        raise _which(sides, "source_column", list(sides))

    def _target(self, sides: Sides, source: str) -> str:
        _require_a_pair(sides)
        left = {side: file for side, file in sides.items() if side != source}
        if self.data.target_column:
            return _named(left, "target_column", self.data.target_column)
        if len(choice := [side for side in left if side in _TARGETS] or list(left)) > 1:
            raise _which(sides, "target_column", choice)
        return choice[0]

    def _groups(self, folder: Location, depth: int | None) -> dict[str, Sides]:
        groups: dict[str, Sides] = defaultdict(dict)
        for name, _ in walk(folder, depth):
            if place := self._place(name):
                groups[place[0]].setdefault(place[1], folder / name)
        return groups

    def _place(self, name: str) -> tuple[str, str] | None:
        """`train.*` and `en`, of `train.en`. A .txt file's side is the last such word."""
        folder, slash, own = name.lower().removesuffix(".gz").rpartition("/")
        inside, (stem, suffix) = folder + slash, posixpath.splitext(own)
        if own.endswith(ONLY_TABLES):
            return None
        named = [s.lower() for s in (self.data.source_column, self.data.target_column) if s]
        if suffix == ".txt":
            words = list(re.finditer(r"[a-z0-9]+", stem))[::-1]
            for sides in (_SOURCES + _TARGETS, named, _CODES.split()):
                if word := next((word for word in words if word[0] in sides), None):
                    return f"{inside}{own[: word.start()]}*{own[word.end() :]}", word[0]
            return None
        is_side = _LAST_SUFFIX.search(own) or suffix[1:] in named
        return (f"{inside}{stem}.*", suffix[1:]) if is_side else None

    def _is_a_table(self, file: Location, sides: Sides) -> bool:
        if sides.keys() & _SOURCES and sides.keys() & _TARGETS and ".txt" not in file.name.lower():
            return False  # though its first sentence, such as `Yes,no`, may look like a header
        start = first_text(file, self.data.encoding)
        lines = [line for line in start.split("\n")[:_SNIFFED_LINES] if line.strip()]
        is_split = any(lines and all(mark in line for line in lines) for mark in "\t|")
        return is_split or bool(_TABLE_START.match(start))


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


def _require_a_pair(sides: Sides) -> None:
    if len(sides) == 1:
        raise UserError(
            f"{next(iter(sides.values()))} has one side of each pair. Put the other beside it, "
            "with the same name but for its language, and set data.target_column to that language."
        )
