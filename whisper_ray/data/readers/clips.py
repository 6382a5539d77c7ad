"""Tables of audio path and transcript: plain ones, audiofolder's, NeMo's, and `id|text` lists."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record
from whisper_ray.data.readers.columnar import is_columnar
from whisper_ray.data.readers.finder import Finder, with_audio
from whisper_ray.data.readers.headers import are_serials, heading
from whisper_ray.data.readers.objects import is_json
from whisper_ray.data.readers.segments import with_times
from whisper_ray.data.readers.table import Column, Rows, flattened, read_objects, read_table
from whisper_ray.data.readers.textfile import first_text
from whisper_ray.data.readers.time_columns import looks_like_a_time
from whisper_ray.data.readers.times import seconds
from whisper_ray.data.types import Example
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
)
# fmt: on

_SWALLOWED_ROW = re.compile(r"\n.*\.(wav|mp3|flac|ogg|opus|m4a|webm)\b", re.IGNORECASE)
_SNIFFED_ROWS = 50


def clip_columns(data: DataConfig) -> tuple[Column, ...]:
    """Of a row whose audio is a whole clip."""
    first = ("translation",) if data.translate else ()
    key = _TEXT.key if data.needs_targets else None
    return AUDIO, replace(_TEXT, names=(*first, *_TEXT.names), key=key), *_ABOUT


def table_columns(data: DataConfig) -> tuple[Column, ...]:
    """Of a row that names its audio, and may be a segment of it."""
    named = {heading(name) for name in (data.start_column, data.end_column) if name}
    times = Column("times", (), gathers=lambda n: looks_like_a_time(n) or heading(n) in named)
    return *clip_columns(data), *([] if data.whole_files else [times])


def read_clips(table: Location, data: DataConfig) -> Iterator[Record]:
    if data.header == "auto" and starts_with_a_clip(table, data):
        data = data.model_copy(update={"header": False})
    _refuse_a_doubtful_text_column(table, data)
    unfold = partial(_with_inner_segments, table, data)
    records = read_table(table, table_columns(data), data, unfold=unfold)
    return found_clips(table, records, [table.parent, table.parent / "clips"], data)


def found_clips(
    table: Location, records: Iterable[Record], roots: list[Location], data: DataConfig
) -> Iterator[Record]:
    """From records of `table_columns`."""
    return with_times(table, with_audio(as_clips(table, records), roots, data), data)


def starts_with_a_clip(table: Location, data: DataConfig, line: int = 0) -> bool:
    """Whether this line, from 0, starts with an id such as `p225_001` that an audio file has."""
    if data.audio_column or is_columnar(table):
        return False
    text = "".join(first_text(table, data.encoding).splitlines()[line : line + 1])
    cell = re.match(r'"?([\w.-]+)"?[\t,;|]', text)
    if not cell or (not line and cell[1].lower() in AUDIO.names):
        return False
    finder = Finder([data.audio_root or str(table.parent)])
    return isinstance(finder.resolve({"line": 1, "id": cell[1]}), dict)


def clips_from(
    path: Location, rows: Iterable[tuple[int, Any]], data: DataConfig
) -> Iterator[Record]:
    """As if these numbered mappings were a table at `path`, or in it."""
    records = read_objects(path, _with_inner_segments(path, data, rows), table_columns(data), data)
    return found_clips(path, records, [path if path.is_dir() else path.parent], data)


def as_clips(table: Location, records: Iterable[Record]) -> Iterator[Record]:
    return (_as_clip(table, record) if isinstance(record, dict) else record for record in records)


def _as_clip(table: Location, record: Example) -> Record:
    if _SWALLOWED_ROW.search(record["target"]):
        raise UserError(
            f"{table}, line {record['line']}: a quote opens here and swallows the rows after it. "
            'Put quotes round the whole cell and double those inside it: """hi"" she said".'
        )
    up, down = record.pop("up_votes"), record.pop("down_votes") or "0"
    if up:
        with suppress(ValueError, OverflowError):  # then the row has no votes
            record["votes"] = max(min(int(float(up) - float(down)), 10**9), -(10**9))
    return record


def _with_inner_segments(
    table: Location, data: DataConfig, rows: Iterable[tuple[int, Any]]
) -> Rows:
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


def _has_text(row: dict[str, Any], data: DataConfig) -> bool:
    names = [heading(data.text_column)] if data.text_column else clip_columns(data)[1].names
    return any(heading(key) in names and isinstance(v, str) for key, v in flattened(row).items())


def _refuse_a_doubtful_text_column(table: Location, data: DataConfig) -> None:
    """With no header the text is the second column, but `id|speaker|text` is common too."""
    if data.text_column or not data.needs_targets or is_columnar(table) or is_json(table, data):
        return
    columns = (*clip_columns(data), Column("last", (), is_last=True))
    rows = [
        r for r in islice(read_table(table, columns, data), _SNIFFED_ROWS) if isinstance(r, dict)
    ]
    second, last = ([row[role] for row in rows] for role in ("target", "last"))
    is_id = are_serials(second) and not are_serials(last)
    is_label = len(set(second)) < len(set(last)) and 3 * len("".join(second)) < len("".join(last))
    if any(last) and (is_id or is_label):
        raise UserError(
            f"{table} has no header, and its second column ({rows[0]['target'][:40]!r}) does not "
            "look like a transcript. Give the right one's number, as in data.text_column=3."
        )
