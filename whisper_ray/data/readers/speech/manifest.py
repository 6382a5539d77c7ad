"""Tables of audio path and transcript: plain ones, audiofolder's, NeMo's, and `id|text` lists."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.audio_paths import Finder, with_audio
from whisper_ray.data.readers.files.listing import has_suffix
from whisper_ray.data.readers.files.search import TABLE_SUFFIXES, Folder, Found, tables_among
from whisper_ray.data.readers.files.textfile import first_text
from whisper_ray.data.readers.tables.columnar import is_columnar
from whisper_ray.data.readers.tables.headers import are_serials, heading
from whisper_ray.data.readers.tables.json_rows import is_json, is_one_object
from whisper_ray.data.readers.tables.segments import with_times
from whisper_ray.data.readers.tables.table import Column, Objects, Table, TableRow, flattened
from whisper_ray.data.readers.tables.time_columns import looks_like_a_time
from whisper_ray.data.rows import Clip, Note, Record, Reject, seconds
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

# fmt: off
_AUDIO_NAME = re.compile(rf"\w({'|'.join(map(re.escape, sorted(audio.SUFFIXES)))})\W*$", re.I)
AUDIO = Column("id", (
    "path", "audio", "audio_path", "audio_filepath", "audio_file", "audio.path", "file_name",
    "filename", "file_path", "filepath", "file", "wav", "wav_filename", "wav_path",
    "audio_file_name", "audio_paths", "id", "utt_id", "utterance_id", "clip",
), "audio_column", holds=_AUDIO_NAME)
_TEXT = Column("target", (
    "text", "sentence", "transcription", "transcript", "normalized_text", "txt", "caption",
    "text_original", "text_normalized",
), "text_column")
_ABOUT = (
    Column("language", ("language", "locale", "lang")),
    Column("speaker", ("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name")),
    Column("up_votes", ("up_votes",)),
    Column("down_votes", ("down_votes",)),
    Column("cue_number", ("cue_number",)),
    Column("model_labelled", ("model_labelled",)),
    Column("channel", ("audio_channel",)),
)
# fmt: on

_SWALLOWED_ROW = re.compile(r"\n.*\.(wav|mp3|flac|ogg|opus|m4a|webm)\b", re.IGNORECASE)
_MANIFEST = re.compile(
    r"^metadata([_-](train|dev|val|valid|validation|eval|test))?\.|manifest.*\.json"
)
_SNIFFED_ROWS, _MOST_OPENED = 50, 20


class ClipTable(Reader):
    """Any file that no other format claims."""

    def table_names(self) -> tuple[str, ...]:
        # `validated` holds dev and test too, so it serves only where there is no `train`.
        of_all = ("metadata",) if self.split == "eval" else ("validated", "metadata")
        return super().table_names() + (() if self.data.split else of_all)

    def root_of(self, path: Location) -> Location:
        """Common Voice unpacks to `cv-corpus-N/<language>/`. Either level may be given."""
        languages = sorted(clips.parent for clips in path.glob("*/clips") if clips.is_dir())
        if not languages or (path / "clips").is_dir() or any(path.glob("*.tsv")):
            return path
        if len(languages) > 1:
            names = ", ".join(language.name for language in languages[:12])
            raise UserError(f"{path} holds several corpora ({names}). Give the folder of one.")
        return languages[0]

    def read(self, file: Location) -> Iterator[Record]:
        data = self.data
        if data.header == "auto" and starts_with_a_clip(file, data):
            data = data.model_copy(update={"header": False})
        if data.reads_targets and not data.needs_targets and _has_a_text_column(file, data):
            data = data.as_a(DataConfig)
        _refuse_a_doubtful_text_column(file, data)
        rows = clip_table(file, data).read(unfold=partial(_with_inner_segments, file, data))
        return found_clips(file, as_clips(file, rows), [file.parent, file.parent / "clips"], data)


class ManifestFinder(Reader):
    """Finds audiofolder's `metadata` tables and NeMo's manifests, for `ClipTable` to read."""

    def search(self, folder: Folder) -> Found | None:
        by_stem: dict[str, str] = {}  # metadata.csv and metadata.jsonl say the same
        for name in folder.names:
            if has_suffix(name, TABLE_SUFFIXES) and _MANIFEST.search(
                posixpath.basename(name.lower())
            ):
                by_stem.setdefault(name.lower().removesuffix(".gz").rpartition(".")[0], name)
        return folder.of_split(list(by_stem.values()))


class OnlyTableFinder(Reader):
    """Finds a folder's one table of the split, whatever its name, for `ClipTable` to read."""

    def search(self, folder: Folder) -> Found | None:
        tables = tables_among(folder.on_top)
        if 1 < len(tables) <= _MOST_OPENED:  # a `config.json` matters only where there is a choice
            tables = [name for name in tables if not is_one_object(folder.path / name, self.data)]
        found = folder.of_split(tables)
        return found if found and (len(found[0]) == 1 or folder.is_one_split) else None


def clip_columns(data: DataConfig) -> tuple[Column, ...]:
    """Of a row whose audio is a whole clip."""
    first = ("translation",) if data.translate else ()
    key = _TEXT.key if data.needs_targets else None
    return AUDIO, replace(_TEXT, names=(*first, *_TEXT.names), key=key), *_ABOUT


def clip_table(path: Location, data: DataConfig) -> Table:
    """One whose rows name their audio, and may be segments of it."""
    named = {heading(name) for name in (data.start_column, data.end_column) if name}

    def is_a_time(name: str) -> bool:
        return looks_like_a_time(name) or heading(name) in named

    return Table(path, clip_columns(data), data, None if data.whole_files else is_a_time)


def found_clips(
    table: Location, clips: Iterable[Record], roots: list[Location], data: DataConfig
) -> Iterator[Record]:
    """With their audio found under `roots`, and their times read."""
    return with_times(table, with_audio(clips, roots, data), data)


def starts_with_a_clip(table: Location, data: DataConfig, line: int = 0) -> bool:
    """Whether this line, from 0, starts with an id such as `p225_001` that an audio file has."""
    if data.audio_column or is_columnar(table):
        return False
    text = "".join(first_text(table, data.encoding).splitlines()[line : line + 1])
    cell = re.match(r'"?([\w.-]+)"?[\t,;|]', text)
    if not cell or (not line and cell[1].lower() in AUDIO.names):
        return False
    finder = Finder([data.audio_root or str(table.parent)])
    return isinstance(finder.resolve(Clip(1, cell[1])), Clip)


def clips_from(path: Location, objects: Objects, data: DataConfig) -> Iterator[Record]:
    """As if these were the rows of a table at `path`, or in it."""
    rows = clip_table(path, data).from_objects(_with_inner_segments(path, data, objects))
    return found_clips(path, as_clips(path, rows), [path if path.is_dir() else path.parent], data)


def as_clips(table: Location, rows: Iterable[TableRow | Reject | Note]) -> Iterator[Record]:
    """From rows of `clip_columns`."""
    return (_as_clip(table, row) if isinstance(row, TableRow) else row for row in rows)


def _as_clip(table: Location, row: TableRow) -> Clip:
    if _SWALLOWED_ROW.search((cells := row.cells)["target"]):
        raise UserError(
            f"{table}, line {row.line}: a quote opens here and swallows the rows after it. "
            'Put quotes round the whole cell and double those inside it: """hi"" she said".'
        )
    clip = Clip(row.line, cells["id"], cells["target"], times=row.extra)
    clip.language, clip.speaker = cells["language"], cells["speaker"]
    clip.model_labelled = cells["model_labelled"].lower() in ("true", "1", "1.0", "yes")
    clip.cue_number, clip.channel = (_count(cells[role]) for role in ("cue_number", "channel"))
    up, down = cells["up_votes"], cells["down_votes"] or "0"
    if up:
        with suppress(ValueError, OverflowError):  # then the row has no votes
            clip.votes = max(min(int(float(up) - float(down)), 10**9), -(10**9))
    return clip


def _count(cell: str) -> int | None:
    """pandas writes a column with a gap in it as 1.0."""
    return int(whole[1]) if (whole := re.fullmatch(r"([0-9]{1,9})(\.0)?", cell)) else None


def _with_inner_segments(table: Location, data: DataConfig, rows: Objects) -> Objects:
    """A row whose words are in a list of segments, as Whisper writes them, is one row for each."""
    stated = (data.text_column, data.start_column)
    asked = {heading(name).partition(".")[0] for name in stated if name and "." in name}
    for line, row in rows:
        lists = [k for k, v in row.items() if _are_segments(v)] if isinstance(row, dict) else []
        if lists and (not data.needs_targets or _has_text(row, data)):
            lists = [key for key in lists if heading(key) in asked]
        if not lists:
            yield line, row
            continue
        key = max(lists, key=lambda key: (heading(key) in asked, _has_text(row[key][0], data)))
        if any(seconds(row.get(name)) for name in ("offset", "start", "start_time")):
            raise UserError(
                f"{table}, line {line} has a start of its own, and so have its {key}. "
                "Remove the row's, and count theirs from the start of the recording."
            )
        outer = {k: v for k, v in row.items() if k not in lists and not looks_like_a_time(str(k))}
        for segment in row[key]:
            if not isinstance(segment, dict):
                yield line, None
                continue
            own = {k: v for k, v in segment.items() if not _are_segments(v)}
            words = {k: v for k, v in own.items() if k != "id" and not looks_like_a_time(k)}
            texts = dict.fromkeys(k for k in outer if heading(str(k)) in _TEXT.names)
            yield line, outer | texts | words | {key: own}


def _are_segments(cell: Any) -> bool:
    is_list = isinstance(cell, list) and cell and isinstance(cell[0], dict)
    return bool(is_list) and any(map(looks_like_a_time, cell[0]))


def _has_a_text_column(table: Location, data: DataConfig) -> bool:
    """Any other fault of the table shows when it is read without one."""
    with suppress(UserError):
        needing = data.as_a(DataConfig)
        next(
            clip_table(table, needing).read(unfold=partial(_with_inner_segments, table, needing)),
            None,
        )
        return True
    return bool(data.text_column)


def _has_text(row: dict[str, Any], data: DataConfig) -> bool:
    names = [heading(data.text_column)] if data.text_column else clip_columns(data)[1].names
    return any(heading(key) in names and isinstance(v, str) for key, v in flattened(row).items())


def _refuse_a_doubtful_text_column(table: Location, data: DataConfig) -> None:
    """With no header the text is the second column, but `id|speaker|text` is common too."""
    if data.text_column or not data.needs_targets or is_columnar(table) or is_json(table):
        return
    columns = (*clip_columns(data), Column("last", (), is_last=True))
    start = islice(Table(table, columns, data).read(), _SNIFFED_ROWS)
    rows = [row.cells for row in start if isinstance(row, TableRow)]
    second, last = ([row[role] for row in rows] for role in ("target", "last"))
    is_id = are_serials(second) and not are_serials(last)
    is_label = len(set(second)) < len(set(last)) and 3 * len("".join(second)) < len("".join(last))
    if any(last) and (is_id or is_label):
        raise UserError(
            f"{table} has no header, and its second column ({rows[0]['target'][:40]!r}) does not "
            "look like a transcript. Give the right one's number, as in data.text_column=3."
        )
