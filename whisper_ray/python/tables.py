"""Writes a table in memory as files, which every node can read and a run can keep."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import xxhash

from whisper_ray import audio
from whisper_ray.config.data import Corpus
from whisper_ray.data.readers.speech.manifest import AUDIO
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, children, remove_if_empty
from whisper_ray.python.rows import RATE_KEYS, audio_file, is_an_array, rows_of
from whisper_ray.storage import OwnedFolder, json_lines

INPUTS = "inputs"  # in an output folder
_TABLE = "rows.jsonl"
_PATH_KEYS = {*AUDIO.names} - {"id"}
_SPLITS = {"train": ("train",), "eval": ("validation", "valid", "dev", "test"), "input": ("test",)}

Replace = Callable[[str, Any], Any]
"""From a split's name and a table to what stands for it in the config."""


def with_tables_replaced(source: Any, replace: Replace) -> Any:
    """A copy of one source of settings. Nothing else in it is looked at."""
    if not isinstance(source, Mapping):
        return source
    settings = dict(source)
    if isinstance(data := settings.get("data"), Mapping):
        settings["data"] = {
            k: _corpora(k, v, replace) if k in _SPLITS else v for k, v in data.items()
        }
    for split in _SPLITS:
        for key in settings.keys() & {f"data.{split}", f"data.{split}.path"}:
            settings[key] = _corpora(split, settings[key], replace)
    return settings


def _corpora(split: str, value: Any, replace: Replace) -> Any:
    if value is None or isinstance(value, str | os.PathLike | int | float):
        return value
    if type(value).__name__.endswith("DatasetDict"):
        if not (name := next((name for name in _SPLITS[split] if name in value), None)):
            raise UserError(f"data.{split} has the splits {', '.join(value)}. Give one of them.")
        return replace(split, value[name])
    if isinstance(value, Mapping):
        if value.keys() & {"array", "bytes"}:
            return replace(split, [{"audio": value}])
        return (
            {**value, "path": _corpora(split, value["path"], replace)} if "path" in value else value
        )
    if is_an_array(value) or isinstance(value, bytes):
        return replace(split, [{"audio": value}])
    if isinstance(value, list | tuple) and not any(map(_is_a_row, value[:100])):
        return [_corpora(split, item, replace) for item in value]
    return replace(split, value)


def _is_a_row(item: Any) -> bool:
    """As against the settings of a corpus, in a list of several."""
    if not isinstance(item, Mapping) or item.keys() <= Corpus.model_fields.keys():
        return False
    return "path" not in item or _is_an_audio_path(item["path"]) or "audio" in item


def _is_an_audio_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and PurePath(value).suffix.lower() in audio.SUFFIXES


@dataclass
class TableWriter:
    """Each table's folder is named by its contents, so the same call again finds the same run."""

    stack: ExitStack
    kept_in: Location | None
    """None: they last only for the call."""
    audio_column: str | None
    has_root: bool
    warn: Callable[[str], None]

    def __call__(self, split: str, table: Any) -> str:
        scratch = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="whisper-ray-")))
        digest = xxhash.xxh3_64()
        with (scratch / _TABLE).open("w", encoding="utf-8") as file:
            for line in self._lines(split, table, scratch, digest):
                digest.update(line.encode(errors="replace"))
                file.write(line)
        if self.kept_in is None:
            return str(scratch / _TABLE)
        name = digest.hexdigest()
        if not ((folder := OwnedFolder(self.kept_in / name, "inputs")).path / _TABLE).exists():
            with folder.replacing() as staged:
                for each in scratch.iterdir():
                    shutil.move(each, staged)
        folder.finish_replacing()
        return str(folder.path / _TABLE)

    def remove_others(self, but: str) -> None:
        """Those of the run that was replaced. `but` is text that names any still in use."""
        if self.kept_in and self.kept_in.is_dir():
            for folder in children(self.kept_in):
                if folder.name not in but and folder.is_dir():
                    OwnedFolder(folder, "inputs").clear()
            remove_if_empty(self.kept_in)

    def _lines(self, split: str, table: Any, folder: Path, digest: Any) -> Iterator[str]:
        if not hasattr(table, "__iter__") and not hasattr(table, "__arrow_c_stream__"):
            raise UserError(f"data.{split} is a {type(table).__name__}. Give a path or a table.")
        assumed = 0
        for number, row in enumerate(rows_of(table), 1):
            if not isinstance(row, Mapping):
                raise UserError(
                    f"data.{split}, row {number} is not a dict. Give a dict for each row."
                )
            cells = _plain(row)
            if (key := self._audio_key(row)) and (
                _is_binary(row[key]) or _plain(row[key]) is not None
            ):
                try:
                    content, is_assumed = audio_file(
                        row[key], next(filter(None, map(cells.get, RATE_KEYS)), None)
                    )
                except UserError as error:
                    raise UserError(f"data.{split}, row {number}: {error}") from None
                assumed += is_assumed
                cells = self._naming_audio(
                    cells, key, self._path(content, row[key], number, folder, digest)
                )
            yield json_lines([cells])
        if assumed:
            self.warn(
                f"data.{split}: {assumed:,} arrays name no rate, and are taken to be at 16,000 Hz. "
                "To say so, give each row a sampling_rate."
            )

    def _audio_key(self, row: Mapping[Any, Any]) -> Any:
        """Sound itself comes before a path, which in a data set is often of another machine."""
        if self.audio_column in row:
            return self.audio_column
        held = (key for key, value in row.items() if _holds_sound(key, value))
        named = (k for k in row if str(k).lower() in _PATH_KEYS and _is_an_audio_path(row[k]))
        return next(held, None) or next(named, None)

    def _naming_audio(self, cells: dict[str, Any], key: Any, path: str) -> dict[str, Any]:
        """Any other column that the reader could take for the audio goes."""
        others = {k: v for k, v in cells.items() if k != key and k.lower() not in AUDIO.names}
        return {self.audio_column or "audio": path, **others}

    def _path(self, content: bytes | str, cell: Any, number: int, folder: Path, digest: Any) -> str:
        given = PurePath(str(cell.get("path") or "") if isinstance(cell, Mapping) else "")
        if isinstance(content, str):
            if (
                self.has_root
                or "://" in content
                or not (file := Path(content).expanduser()).is_file()
            ):
                return content
            if not isinstance(self.kept_in, RemotePath):
                return str(file.absolute())
            given, content = file, file.read_bytes()  # a table on a bucket cannot name a local file
        elif self.has_root:
            raise UserError(
                "data.audio_root is for paths, and this table holds the sound itself. "
                "Unset it, or set it among the keys of the corpus that needs it."
            )
        stem = re.sub(r"[^\w-]", "", given.stem)[:60]
        suffix = given.suffix if _is_an_audio_path(given) and content[:4] != b"RIFF" else ".wav"
        (folder / (name := f"{number:06}{'-' * bool(stem)}{stem}{suffix}")).write_bytes(content)
        digest.update(content)
        return name


def _holds_sound(key: Any, value: Any) -> bool:
    if isinstance(value, Mapping):
        is_named = _is_an_audio_path(value.get("path"))
        return is_named or "array" in value or (key in _SOUND_KEYS and "bytes" in value)
    return key in _SOUND_KEYS and (_is_binary(value) or hasattr(value, "get_all_samples"))


_SOUND_KEYS = ("audio", "array", "waveform", "speech", "samples", "wav", "bytes", "sound")


def _is_binary(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and any(map(is_an_array, value))
    is_numbers = is_an_array(value) and getattr(value, "dtype", None) != object  # noqa: E721
    return is_pair or is_numbers or isinstance(value, bytes | bytearray | memoryview)


def _plain(value: Any) -> Any:
    """As JSON holds it. pandas has several ways to say that a cell is empty."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if not _is_binary(item)}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
