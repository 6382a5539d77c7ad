"""Chooses the reader for a speech corpus, and the files that it reads."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record
from whisper_ray.data.readers import (
    custom,
    kaldi,
    lhotse,
    librispeech,
    shards,
    sidecars,
    stm,
    webdataset,
)
from whisper_ray.data.readers.clips import read_clips
from whisper_ray.data.readers.commonvoice import is_common_voice, language_folder, read_common_voice
from whisper_ray.data.readers.files import each_file, table_of_split, tables_among, without_settings
from whisper_ray.data.readers.folders import is_pattern, matching, walk
from whisper_ray.data.readers.huggingface import audio_column, read_huggingface
from whisper_ray.data.readers.split_words import of_split, split_names
from whisper_ray.data.readers.table import TABLE_SUFFIXES, named_table
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

# `validated` holds dev and test too, so it serves only where there is no `train`.
_ELSE = {
    "train": ("validated", "metadata"),
    "eval": ("metadata",),
    "input": ("validated", "metadata"),
}
_BY_LAYOUT = (kaldi.find, lhotse.find, librispeech.find, shards.find, webdataset.find)


def read_speech(
    path: Location, split: Split, data: DataConfig
) -> tuple[Location, Iterator[Record]]:
    """What `path` means, and its records: id, audio, target, and whatever else is known."""
    if reader := custom.reader_for(path):
        return path, custom.read_with(reader, path, data)
    root, notes = path.parent, list[Note]()
    if is_pattern(path):
        files = matching(path)
    elif path.is_dir():
        root = language_folder(path)
        files, notes = files_in(root, split, data)
    else:
        files = [path]
    if files and sidecars.is_recording_or_subtitles(files[0]):
        return path, chain(notes, sidecars.read_sidecars(root, files, data))
    if files and stm.find([files[0].name]):
        return path, chain(notes, stm.read_stm(files, data))
    return each_file(path, files, notes, lambda file: _read_file(file, data))


def _read_file(file: Location, data: DataConfig) -> Iterator[Record]:
    if kaldi.is_kaldi(file):
        return kaldi.read_kaldi(file, data)
    if librispeech.find([file.name]):
        return librispeech.read_librispeech(file, data)
    if webdataset.is_tar(file):
        return webdataset.read_webdataset(file, data)
    if audio_column(file, data):
        return read_huggingface(file, data)
    if lhotse.is_lhotse(file, data):
        return lhotse.read_lhotse(file, data)
    return (read_common_voice if is_common_voice(file, data) else read_clips)(file, data)


def files_in(folder: Location, split: Split, data: DataConfig) -> tuple[list[Location], list[Note]]:
    stems = (*split_names(split, data), *(() if data.split else _ELSE[split]))
    if not data.config and (table := named_table(folder, stems)):
        is_of_all = split != "input" and table.name.lower().startswith(_ELSE["train"])
        return [(is_of_all and table_of_split(folder, split, data)) or table], []
    names, is_split = shards.of_config(folder, [entry.name for entry in walk(folder)], split, data)
    on_top = [name for name in names if "/" not in name]
    takes_every_recording = split == "input" and sidecars.recordings_among(on_top)
    for find, among in [
        *((find, on_top) for find in _BY_LAYOUT[:-1]),  # a tar there may be what was unpacked
        *((find, names) for find in (*_BY_LAYOUT[:-1], _manifests, webdataset.find, sidecars.find)),
        (tables_among, without_settings(folder, on_top, data)),
        (stm.find, names),
        (sidecars.find_any, names),
    ]:
        if takes_every_recording and find in (sidecars.find, tables_among):
            break
        if split == "input" and find is stm.find:
            break
        if found := find(among):
            by_folder = find in (sidecars.find, sidecars.find_any)
            chosen, notes = (
                (found, []) if is_split else of_split(folder, found, split, data, by_folder)
            )
            if find is tables_among and len(chosen) > 1 and not is_split:
                continue
            return [folder / name for name in chosen], notes
    if split == "input" and (found := sidecars.recordings_among(names)):
        return [folder / name for name in found], []
    holds = ", ".join(on_top[:8]) or "no file"
    raise UserError(
        f"{folder} has no table named {' or '.join(stems)}, and no layout that is known. It holds "
        f"{holds}.\nGive the path of one table; docs/data.md lists the formats."
        + shards.hint_for_scripts(names)
    )


def _manifests(names: list[str]) -> list[str]:
    tables = (name for name in names if name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES))
    by_folder: dict[tuple[str, str], str] = {}  # metadata.csv and metadata.jsonl say the same
    for name in tables:
        folder, file = posixpath.split(name.lower())
        if re.search(
            r"^metadata([_-](train|dev|val|valid|validation|eval|test))?\.|manifest.*\.json", file
        ):
            by_folder.setdefault((folder, file.removesuffix(".gz").rpartition(".")[0]), name)
    return list(by_folder.values())
