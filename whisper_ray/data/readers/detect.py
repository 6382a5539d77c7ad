"""Tells which task a corpus is for, from its layout and its first rows."""

import re
from contextlib import suppress

from whisper_ray.config import DataConfig
from whisper_ray.data.readers import (
    aligned,
    columnar,
    custom,
    kaldi,
    lhotse,
    librispeech,
    sidecars,
    stm,
    webdataset,
)
from whisper_ray.data.readers.beir import beir_folder
from whisper_ray.data.readers.clips import starts_with_a_clip
from whisper_ray.data.readers.files import tables_among, tables_of
from whisper_ray.data.readers.folders import is_pattern, suffix_of, walk
from whisper_ray.data.readers.objects import is_one_object
from whisper_ray.data.readers.speech import files_in
from whisper_ray.data.readers.table import TABLE_SUFFIXES
from whisper_ray.data.readers.textfile import first_text
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_AUDIO = re.compile(r"\.(wav|mp3|flac|ogg|opus|m4a|webm|aiff|sph)\b|^client_id\t", re.I)
_OF_SPEECH = {"audio", "audio_filepath", "file_name"}


def detect_task(path: Location, data: DataConfig) -> str:
    if beir_folder(path):
        return "retrieval"
    if custom.reader_for(path) or data.audio_column or data.audio_root:
        return "speech"
    if path.is_dir() and (path / "clips").is_dir():
        return "speech"
    table = _a_table(path, data)
    if table and _is_a_speech_format(table):
        return "speech"
    if (not table or not tables_among([table.name])) and _is_aligned(path, data):
        return "text"
    if not table:
        return "speech"
    if columnar.is_columnar(table):
        start = "\t".join(columnar.schema_of(table).names)
    elif lhotse.is_lhotse(table, data):
        return "speech"
    else:
        start = first_text(table, data.encoding)
        start = "".join(start.splitlines(keepends=True)[: 40 if start.startswith("[") else 8])
    names = set(re.findall(r'(?:^|[\t,;|{]) *+"?(\w++)"? *+(?=$|[\t,;|:])', start.lower(), re.M))
    if "text_id" in names and not data.target_column and not names & {"target", "summary"}:
        return "retrieval"
    if _AUDIO.search(start) or (names & _OF_SPEECH and not {"source", "target"} <= names):
        return "speech"
    return "speech" if any(starts_with_a_clip(table, data, line) for line in (0, 1)) else "text"


def _a_table(path: Location, data: DataConfig) -> Location | None:
    """Or another file of the corpus that shows what it is."""
    with suppress(UserError):
        return next(iter(tables_of(path, "train", data)[0]), None)
    if not path.is_dir():
        return None
    names = [entry.name for entry in walk(path, depth=0)]
    if recordings := sidecars.recordings_among(names):
        return path / recordings[0]
    if any(suffix_of(name) == ".scp" for name in names):
        return None
    with suppress(UserError):
        return files_in(path, "train", data)[0][0]
    tables = (name for name in names if not is_one_object(path / name, data))
    return next((path / name for name in tables if suffix_of(name) in TABLE_SUFFIXES), None)


def _is_aligned(path: Location, data: DataConfig) -> bool:
    if is_pattern(path):
        return False
    if not path.is_dir():
        return bool(aligned.sides_of(path, "train", data)[0])
    names = [entry.name for entry in walk(path)]
    return not sidecars.recordings_among(names) and bool(aligned.groups_in(path, data))


def _is_a_speech_format(file: Location) -> bool:
    return (
        kaldi.is_kaldi(file)
        or sidecars.is_recording_or_subtitles(file)
        or bool(librispeech.find([file.name]) or stm.find([file.name]))
        or webdataset.is_tar(file)
    )
