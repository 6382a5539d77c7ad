"""Common Voice releases: a language's folder, or one of its tables, with any release's columns."""

from collections.abc import Iterator
from itertools import islice

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record
from whisper_ray.data.readers.clips import found_clips, table_columns
from whisper_ray.data.readers.table import read_table
from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.errors import UserError
from whisper_ray.locations import Location


def is_common_voice(table: Location, data: DataConfig) -> bool:
    if table.suffix.lower() != ".tsv":
        return False
    header = "".join(islice(read_lines(table, data.encoding), 1))
    return {"client_id", "path", "sentence"} <= set(header.split())


def language_folder(folder: Location) -> Location:
    """A release unpacks to `cv-corpus-N/<language>/`. Either level may be given."""
    languages = sorted(clips.parent for clips in folder.glob("*/clips") if clips.is_dir())
    if (folder / "clips").is_dir() or any(folder.glob("*.tsv")) or not languages:
        return folder
    if len(languages) > 1:
        names = ", ".join(language.name for language in languages[:12])
        raise UserError(f"{folder} holds several corpora ({names}). Give the folder of one.")
    return languages[0]


def read_common_voice(table: Location, data: DataConfig) -> Iterator[Record]:
    # Some releases quote as CSV does, and others not at all; none quotes a mere comma.
    records = map(_with_suffix, read_table(table, table_columns(data), data, by_spreadsheet=False))
    return found_clips(table, records, [table.parent / "clips", table.parent], data)


def _with_suffix(record: Record) -> Record:
    """The first release names its clips without `.mp3`."""
    if not isinstance(record, dict) or not record["id"] or "." in record["id"]:
        return record
    return record | {"id": record["id"] + ".mp3"}
