"""Tables of audio path and transcript: plain ones, audiofolder's, NeMo's, and `id|text` lists."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record
from whisper_ray.data.readers.columnar import is_columnar
from whisper_ray.data.readers.finder import Finder, with_audio
from whisper_ray.data.readers.table import Column, read_objects, read_table
from whisper_ray.data.readers.textfile import first_text
from whisper_ray.data.readers.times import as_segment, seconds
from whisper_ray.errors import UserError
from whisper_ray.locations import Location
from whisper_ray.task import Example

# fmt: off
AUDIO = Column("id", (
    "path", "audio", "audio_path", "audio_filepath", "audio_file", "audio.path", "file_name",
    "filename", "file_path", "filepath", "file", "wav", "wav_filename", "wav_path",
    "audio_file_name", "id", "utt_id", "utterance_id", "clip",
), "audio_column")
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
_TIMES = (
    Column("start", ("offset", "start", "start_time", "begin", "begin_time")),
    Column("end", ("end", "end_time", "stop")),
    Column("duration", ("duration",)),
)
# fmt: on

_SWALLOWED_ROW = re.compile(r"\n.*\.(wav|mp3|flac|ogg|opus|m4a|webm)\b", re.IGNORECASE)
_ID = re.compile(r"[A-Za-z_-]*\d[\w.:-]*", re.ASCII)
_SNIFFED_ROWS = 50


def clip_columns(data: DataConfig) -> tuple[Column, ...]:
    """Of a row whose audio is a whole clip."""
    first = ("translation",) if data.translate else ()
    key = _TEXT.key if data.needs_targets else None
    return AUDIO, replace(_TEXT, names=(*first, *_TEXT.names), key=key), *_ABOUT


def read_clips(table: Location, data: DataConfig) -> Iterator[Record]:
    if data.header == "auto" and starts_with_a_clip(table, data):
        data = data.model_copy(update={"header": False})
    _refuse_a_doubtful_text_column(table, data)
    records = read_table(table, (*clip_columns(data), *_TIMES), data)
    return with_audio(as_clips(table, records), [table.parent, table.parent / "clips"], data)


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
    records = read_objects(path, rows, (*clip_columns(data), *_TIMES), data)
    return with_audio(as_clips(path, records), [path if path.is_dir() else path.parent], data)


def as_clips(table: Location, records: Iterable[Record]) -> Iterator[Record]:
    start = list(islice(rest := iter(records), _SNIFFED_ROWS))
    has_starts = any(isinstance(record, dict) and seconds(record.get("start")) for record in start)
    for record in chain(start, rest):
        yield _as_clip(table, record, has_starts) if isinstance(record, dict) else record


def _as_clip(table: Location, record: Example, has_starts: bool) -> Record:
    if _SWALLOWED_ROW.search(record["target"]):
        raise UserError(
            f"{table}, line {record['line']}: a quote opens here and swallows the rows after it. "
            'Put quotes round the whole cell and double those inside it: """hi"" she said".'
        )
    up, down = record.pop("up_votes"), record.pop("down_votes") or "0"
    if counts := re.fullmatch(r"(\d{1,9})(?:\.0)? (\d{1,9})(?:\.0)?", f"{up} {down}"):
        record["votes"] = int(counts[1]) - int(counts[2])
    start, *rest = (record.pop(column.role, "") for column in _TIMES)
    if has_starts and not start and any(rest):
        return as_segment(record | {"must_be_whole": True}, 0, *rest)
    if not has_starts and seconds(start) == 0:  # where all start at 0, they may all be whole files
        record["may_be_whole"] = True
    return as_segment(record, start, *rest) if start else record


def _refuse_a_doubtful_text_column(table: Location, data: DataConfig) -> None:
    """With no header the text is the second column, but `id|speaker|text` is common too."""
    if data.text_column or not data.needs_targets:
        return
    columns = (*clip_columns(data), Column("last", (), is_last=True))
    rows = [
        r for r in islice(read_table(table, columns, data), _SNIFFED_ROWS) if isinstance(r, dict)
    ]
    second, last = ([row[role] for row in rows] for role in ("target", "last"))
    is_id = all(map(_ID.fullmatch, second)) and not all(map(_ID.fullmatch, last))
    is_label = len(set(second)) < len(set(last)) and 3 * len("".join(second)) < len("".join(last))
    if any(last) and (is_id or is_label):
        raise UserError(
            f"{table} has no header, and its second column ({rows[0]['target'][:40]!r}) does not "
            "look like a transcript. Give the right one's number, as in data.text_column=3."
        )
