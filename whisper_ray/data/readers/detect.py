"""Tells which task a corpus is for, from its layout and its first rows."""

import re
from contextlib import suppress

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import files_of
from whisper_ray.data.readers.files.listing import names_in, suffix_of, walk
from whisper_ray.data.readers.files.search import TABLE_SUFFIXES, tables_among
from whisper_ray.data.readers.files.textfile import first_text
from whisper_ray.data.readers.registry import READERS, readers_of
from whisper_ray.data.readers.speech.manifest import starts_with_a_clip
from whisper_ray.data.readers.speech.sidecars import recordings_among
from whisper_ray.data.readers.tables import columnar
from whisper_ray.data.readers.tables.json_rows import is_one_object
from whisper_ray.data.readers.text.aligned import AlignedFiles
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_AUDIO = re.compile(r"\.(wav|mp3|flac|ogg|opus|m4a|webm|aiff|sph)\b|^client_id\t", re.I)
_OF_SPEECH = {"audio", "audio_filepath", "file_name"}


def detect_task(path: Location, data: DataConfig) -> str:
    """The task whose reader claims the corpus. A table's columns and first rows tell its own."""
    readers = [(t, r) for t in READERS for r in readers_of(t, "train", data) if r.implies_task]
    if task := next((task for task, reader in readers if reader.take(path)), None):
        return task
    if data.audio_column or data.audio_root or (path.is_dir() and (path / "clips").is_dir()):
        return "speech"
    file = _a_file(path, data)
    if file and (task := next((task for task, reader in readers if reader.claims(file)), None)):
        return task
    if (not file or not tables_among([file.name])) and _is_aligned(path, data):
        return "text"
    return _task_of_table(file, data) if file else "speech"


def _task_of_table(table: Location, data: DataConfig) -> str:
    if columnar.is_columnar(table):
        start = "\t".join(columnar.schema_of(table).names)
    else:
        start = first_text(table, data.encoding)
        start = "".join(start.splitlines(keepends=True)[: 40 if start.startswith("[") else 8])
    names = set(re.findall(r'(?:^|[\t,;|{]) *+"?(\w++)"? *+(?=$|[\t,;|:])', start.lower(), re.M))
    if "text_id" in names and not data.target_column and not names & {"target", "summary"}:
        return "retrieval"
    if _AUDIO.search(start) or (names & _OF_SPEECH and not {"source", "target"} <= names):
        return "speech"
    return "speech" if any(starts_with_a_clip(table, data, line) for line in (0, 1)) else "text"


def _a_file(path: Location, data: DataConfig) -> Location | None:
    """One of the corpus that shows what it is."""
    with suppress(UserError):
        return next(iter(files_of(readers_of("text", "train", data), path)[0]), None)
    if not path.is_dir():
        return None
    if recordings := recordings_among(names := names_in(path)):
        return path / recordings[0]
    if any(suffix_of(name) == ".scp" for name in names):
        return None
    for task in READERS:
        with suppress(UserError):
            return files_of(readers_of(task, "train", data), path)[0][0]
    tables = (name for name in names if not is_one_object(path / name, data))
    return next((path / name for name in tables if suffix_of(name) in TABLE_SUFFIXES), None)


def _is_aligned(path: Location, data: DataConfig) -> bool:
    has_audio = path.is_dir() and recordings_among(entry.name for entry in walk(path))
    return not has_audio and bool(AlignedFiles("train", data).groups_of(path))
