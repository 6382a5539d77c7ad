"""What a reader yields: a `Clip`, a `Pair` or a `Reject` for every row, and perhaps a `Note`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whisper_ray.audio import LONGEST_HOURS, SAMPLE_RATE, Measures
from whisper_ray.data.types import Example, Skip
from whisper_ray.redaction import redact

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d*[.,]?\d+(?:[eE][-+]?\d\d?)?)\.?", re.ASCII)
_LONGEST_TIME = 64  # characters


class Reject(NamedTuple):
    """A row that cannot be used."""

    line: int
    reason: str  # one of the words in docs/data.md, to count by
    detail: str  # what is wrong
    remedy: str = ""  # what to do, if so many rows are rejected that the corpus is refused
    file: str = ""  # where a corpus has several
    watch: Sequence[str] = ()  # files and folders whose change could mend the row

    @classmethod
    def of(cls, skip: Skip) -> "Reject":
        return cls(skip.line, "undecodable", f"{skip.id}: {skip.reason}", file=skip.file)

    def describe(self) -> dict[str, Any]:
        where = {"file": self.file} if self.file else {}
        return where | {"line": self.line, "reason": self.reason, "detail": redact(self.detail)}


class Note(NamedTuple):
    """What a reader has to say of a whole file or corpus."""

    text: str


class Embedded(NamedTuple):
    """Where a tar, Arrow or Parquet file holds a clip's bytes, measured as they were read."""

    measures: Measures
    at: int  # its first byte; in Parquet, its row in the row group
    size: int  # in bytes
    block: int | None = None  # the Parquet row group
    column: str | None = None  # the Parquet column


@dataclass(slots=True)
class Clip:
    """A recording, or a segment of one, and its transcript."""

    line: int
    id: str
    target: str = ""
    audio: str = ""
    """The recording's path. `with_audio` finds the file that this, or else the id, names."""
    file: str = ""
    """The file that `line` is in, where a corpus has several."""
    language: str = ""
    speaker: str = ""
    votes: int | None = None
    """Those in favour of the transcript, less those against."""
    channel: int | None = None
    """From 0. None: the mean of all."""
    start: int | None = None
    """In samples at 16 kHz, as `end` is. None: from the recording's start, or to its end."""
    end: int | None = None
    may_be_whole: bool = False
    """Every row of its table starts at 0, so an `end` near or past the recording's is that end."""
    must_be_whole: bool = False
    """It lacks the start that other rows have, so it is rejected unless it is the whole file."""
    cue: int | None = None
    """Its number among a file's subtitles. Cues with consecutive numbers may be joined."""
    cue_number: int | None = None
    """The same, for the segments of a manifest. No speech lies between consecutive ones."""
    model_labelled: bool = False
    times: Mapping[str, Any] = field(default_factory=dict)
    """A table's cells that look like times, by name, from which `with_times` sets the segment."""
    embedded: Embedded | None = None
    """Set if `audio` is a file that holds many clips."""

    def reject(self, reason: str, detail: str, remedy: str = "", *watch: str) -> Reject:
        return Reject(self.line, reason, detail, remedy, self.file, watch)

    def cut(self, start: object, end: object = "", duration: object = "") -> "Clip | Reject":
        """Sets `start` and `end` from times in seconds. With only a start it runs to the end."""
        first, last = seconds(start), seconds(end or duration)
        if first is None or (last is None and (end or duration)):
            wrong = str(start if first is None else end or duration)[:40]
            return self.reject("malformed", f"{wrong!r} is not a time of {self.id} in seconds")
        self.start = round(first * SAMPLE_RATE)
        if last is not None:
            self.end = round((last if end else first + last) * SAMPLE_RATE)
            if self.end <= self.start:
                return self.reject("empty", f"{self.id} ends before it starts")
        return self


@dataclass(slots=True)
class Pair:
    """A text that a model reads, and the text that it should write."""

    line: int
    id: str
    source: str
    target: str | list[str] = ""
    """In retrieval, a document's id; for its evaluation, the ids of all the relevant ones."""
    file: str = ""
    """The file that `line` is in, where a corpus has several."""

    def example(self) -> Example:
        """As a row of the index."""
        row = {"line": self.line, "id": self.id, "source": self.source, "target": self.target}
        return row | {"file": self.file} if self.file else row


Record = Clip | Pair | Reject | Note


def seconds(text: object) -> float | None:
    """Of `12.5`, `12,5`, `0:12.5` or `00:00:12,500`. None for anything else."""
    if len(text := str(text).strip()) > _LONGEST_TIME or not (time := _TIME.fullmatch(text)):
        return None
    total = 3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + float(time[3].replace(",", "."))
    return total if total <= 3600 * LONGEST_HOURS else None
