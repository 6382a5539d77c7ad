"""Common Voice releases: a language's folder, or one of its tables, with any release's columns."""

from collections.abc import Iterator

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.textfile import read_lines
from whisper_ray.data.readers.speech.manifest import as_clips, clip_table, found_clips
from whisper_ray.data.rows import Clip, Record
from whisper_ray.locations import Location


class CommonVoice(Reader):
    def claims(self, file: Location) -> bool:
        lines = read_lines(file, self.data.encoding) if file.suffix.lower() == ".tsv" else iter(())
        return {"client_id", "path", "sentence"} <= set(next(lines, "").split())

    def read(self, file: Location) -> Iterator[Record]:
        # Some releases quote as CSV does, and others not at all; none quotes a mere comma.
        rows = clip_table(file, self.data).read(by_spreadsheet=False)
        clips = map(_with_suffix, as_clips(file, rows))
        return found_clips(file, clips, [file.parent / "clips", file.parent], self.data)


def _with_suffix(record: Record) -> Record:
    """The first release names its clips without `.mp3`."""
    if isinstance(record, Clip) and record.id and "." not in record.id:
        record.id += ".mp3"
    return record
