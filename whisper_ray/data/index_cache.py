"""Keeps indexes between commands. One is used until any file that went into it changes."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from whisper_ray.config import DataConfig
from whisper_ray.config.data import Reading
from whisper_ray.data.index import Index, Reject, fingerprint_of
from whisper_ray.data.readers import custom
from whisper_ray.data.readers.files.listing import is_pattern, matching, walk
from whisper_ray.data.readers.registry import companions_of
from whisper_ray.data.types import Split
from whisper_ray.locations import Location, cache_folder, locate, partial_in, stamp_of
from whisper_ray.storage.ownership import remove_oldest
from whisper_ray.storage.provenance import source_digest

INDEX_FORMAT = 1
_KEPT = 32
_PLAIN = ("rejects", "fingerprint", "facts", "notes", "problems")


def cached_index(
    path: Location, split: Split, data: DataConfig, how: Any, build: Callable[[], Index]
) -> Index:
    """`how` is all else that the index depends on, such as the tokenizer."""
    if not data.cache or custom.reader_for(path):  # its code could change unseen
        return build()
    reading = data.model_dump(include=set(Reading.model_fields))
    name = fingerprint_of(INDEX_FORMAT, source_digest(), path, split, reading, how, Path.cwd())
    file, tables = cache_folder() / "indexes" / f"{name}.arrow", _state_of_tables(path, split, data)
    with suppress(OSError, ValueError, KeyError, TypeError):  # none yet, or a damaged one
        index, state = _read(file)
        if state == [tables, _state_of(_watched(index))]:
            file.touch()
            index.facts["index_reused"] = True
            return index
    index = build()
    with suppress(OSError):  # it only saves time and memory
        if _is_free(file):
            index.table = _write(file, index, [tables, _state_of(_watched(index))])
            pa.default_memory_pool().release_unused()
    index.facts["index_reused"] = False
    return index


def cached_marks(key: str, find: Callable[[], np.ndarray]) -> np.ndarray:
    """Booleans that are slow to find, and follow from `key` alone. They are kept as indexes are."""
    file = cache_folder() / "indexes" / f"{fingerprint_of(source_digest(), key)}.arrow"
    with suppress(OSError, ValueError, KeyError):
        return np.asarray(mapped(file)["marks"])
    marks = find()
    with suppress(OSError):
        if _is_free(file):
            _store(file, pa.table({"marks": marks}, metadata={"index": "{}"}))
    return marks


def times_of_audio(index: Index) -> str:
    """By each file's path, size and time: how predictions begun by release 0.1 know their input."""
    return _state_of(_each_once(index, "audio"), parts=2)


def _state_of_tables(path: Location, split: Split, data: DataConfig) -> str:
    if is_pattern(path):
        return _state_of(map(str, matching(path)))
    if path.is_dir():
        return _digest(walk(path))
    return _state_of(map(str, [path, *companions_of(path, split, data)]))


def _watched(index: Index) -> Iterable[str]:
    yield from _each_once(index, "audio")
    yield from _each_once(index, "file")
    yield from dict.fromkeys(path for r in index.rejects for path in (*r.watch, r.file) if path)


def _each_once(index: Index, column: str, rows: int = 2**14) -> Iterable[str]:
    """Or nearly: a piece at a time, so as to hold few."""
    for start in range(0, len(index) * index.has(column), rows):
        yield from filter(None, dict.fromkeys(index.table[column].slice(start, rows).to_pylist()))


def _state_of(paths: Iterable[str], parts: int | None = None) -> str:
    listing = cache(lambda folder: dict(walk(folder, depth=0)))

    def stamp(path: str) -> object:
        if "://" in path:  # a listing costs less than a request for each file
            remote = locate(path)
            return listing(remote.parent).get(remote.name) or listing(remote)
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return stamp_of(status)[:parts]

    return _digest((path, stamp(path)) for path in paths)


def _digest(stamped: Iterable[tuple[str, object]]) -> str:
    digest = hashlib.sha256()
    for name, stamp in stamped:
        digest.update(repr((name, stamp)).encode())
    return digest.hexdigest()


def _write(file: Path, index: Index, state: list[str]) -> pa.Table:
    """Gives the table back as a view of the file, whose pages the kernel can take back."""
    about = {name: getattr(index, name) for name in _PLAIN}
    about |= {"format": INDEX_FORMAT, "path": str(index.path), "state": state}
    return _store(file, index.table.replace_schema_metadata({"index": json.dumps(about)}))


def _store(file: Path, table: pa.Table) -> pa.Table:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = partial_in(file.parent)
    try:
        write_table(partial, table)
        table = mapped(partial)  # while no other command can replace it
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    remove_oldest(file.parent, _KEPT, is_ours=_is_an_index)
    return table.replace_schema_metadata()


def _is_free(file: Path) -> bool:
    return not file.is_symlink() and (not file.exists() or _is_an_index(file))


def _is_an_index(file: Path) -> bool:
    with suppress(OSError, ValueError):
        is_named = re.fullmatch(r"[0-9a-f]{16}\.arrow", file.name)
        return bool(is_named) and b"index" in (pa.ipc.open_file(file).schema.metadata or {})
    return False


def write_table(file: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(str(file), table.schema) as writer:
        writer.write_table(table)


def mapped(file: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()


def _read(file: Path) -> tuple[Index, list[str]]:
    table = mapped(file)
    table.validate(full=True)
    about = json.loads(table.schema.metadata[b"index"])
    about["rejects"] = list(map(Reject._make, about["rejects"]))
    plain = {name: about[name] for name in _PLAIN}
    return Index(locate(about["path"]), table.replace_schema_metadata(), **plain), about["state"]
