"""Reads the files of one corpus as one."""

from collections.abc import Callable, Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record, Reject
from whisper_ray.data.readers import shards
from whisper_ray.data.readers.folders import is_pattern, matching, walk
from whisper_ray.data.readers.objects import is_one_object
from whisper_ray.data.readers.split_words import of_split, split_names
from whisper_ray.data.readers.table import TABLE_SUFFIXES, find_table, named_table
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_NO_ROWS = ("state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_KINDS_OF_TABLE = ("metadata", "meta", "manifest", "filelist", "list", "data", "split", "set")
_MOST_OPENED = 20


def tables_among(names: list[str]) -> list[str]:
    suffixes = tuple(suffix for suffix in TABLE_SUFFIXES if suffix != ".txt")  # as LICENSE.txt is
    tables = (name for name in names if name.lower().removesuffix(".gz").endswith(suffixes))
    return [name for name in tables if not name.endswith(_NO_ROWS)]


def without_settings(folder: Location, names: list[str], data: DataConfig) -> list[str]:
    """Less a `config.json` and its kind, which matter only where there is a choice of tables."""
    if not 1 < len(tables := tables_among(names)) <= _MOST_OPENED:
        return names
    return [name for name in tables if not is_one_object(folder / name, data)]


def table_of_split(folder: Location, split: Split, data: DataConfig) -> Location | None:
    """One such as `metadata_val.csv` or `train_list.txt`, but not `train_log.csv`."""
    stems = (
        stem
        for word in split_names(split, data)
        for kind in _KINDS_OF_TABLE
        for mark in "_-."
        for stem in (f"{kind}{mark}{word}", f"{word}{mark}{kind}")
    )
    return named_table(folder, list(stems))


def tables_of(path: Location, split: Split, data: DataConfig) -> tuple[list[Location], list[Note]]:
    """Of a text corpus."""
    if is_pattern(path):
        return matching(path), []
    if not path.is_dir():
        return [path], []
    if not data.config and (table := named_table(path, split_names(split, data))):
        return [table], []
    names, is_split = shards.of_config(path, [entry.name for entry in walk(path)], split, data)
    found = shards.find(names)
    if not found and (is_split or data.config):
        found = tables_among(names)
    if not found:
        return [table_of_split(path, split, data) or find_table(path, split_names(split, data))], []
    chosen, notes = (found, []) if is_split else of_split(path, found, split, data)
    return [path / name for name in chosen], notes


def each_file(
    path: Location,
    files: list[Location],
    notes: list[Note],
    read: Callable[[Location], Iterator[Record]],
) -> tuple[Location, Iterator[Record]]:
    """What to call the corpus, and its records. Where it has several files, each names its own."""
    if not files:
        raise UserError(f"No file matches {path}. Check the pattern.")

    def records() -> Iterator[Record]:
        yield from notes
        for file in files:
            name = str(file) if len(files) > 1 else ""
            for record in read(file):
                if isinstance(record, Reject):
                    yield record._replace(file=record.file or name)
                else:
                    yield {"file": name} | record if name and isinstance(record, dict) else record

    return (files[0] if len(files) == 1 else path), records()
