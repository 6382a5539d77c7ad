"""SRT and WebVTT. Each cue is a record; the index then joins neighbours into windows."""

import html
import re
from collections.abc import Iterator
from itertools import count

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record, Reject
from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.data.readers.times import as_segment
from whisper_ray.errors import UserError
from whisper_ray.locations import Location
from whisper_ray.task import Example

_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|\{\\[^{}]*\}", re.I)
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_NO_CUE = ("WEBVTT", "NOTE", "STYLE", "REGION")


def read_cues(file: Location, recording: Example, data: DataConfig) -> Iterator[Record]:
    lines = [line.strip("\n") for line in read_lines(file, data.encoding)]
    starts = [at for at, line in enumerate(lines) if "-->" in line]
    if not starts:
        raise UserError(f"{file} has no cue, such as 00:00:01,000 --> 00:00:02,500. Check it.")
    # Automatic captions roll: each cue repeats the line before. Word times give them away.
    rolls, shown, empty = any(map(_WORD_TIME.search, lines)), "", 0
    numbers = count()
    for at, following in zip(starts, [*starts[1:], None], strict=True):
        spoken = [
            text for line in _body(lines[at + 1 : following], following) if (text := _plain(line))
        ]
        new, shown = spoken[rolls and spoken[:1] == [shown] :], (spoken or [shown])[-1]
        if not new:
            empty += not spoken
            continue
        start, _, rest = lines[at].partition("-->")
        cue = recording | {"line": at + 1, "file": str(file), "target": " ".join(new)}
        cue |= {"id": f"{recording['id']}@{start.strip()[:20]}", "cue": next(numbers)}
        if end := rest.split()[:1]:
            yield as_segment(cue, start, end[0])
        else:
            yield Reject(at + 1, "malformed", "the cue has no end time", file=str(file))
    if empty:
        yield Note(f"{file}: {empty:,} cues have no words, and are passed over.")


def _body(lines: list[str], following: int | None) -> list[str]:
    """Without comments, or the next cue's number or name, which stands just above its times."""
    if (
        following
        and lines
        and (lines[-1].strip().isdecimal() or "" in map(str.strip, lines[-2:-1]))
    ):
        lines = lines[:-1]
    paragraphs = re.split(r"\n\s*\n", "\n".join(lines))
    kept = [text for at, text in enumerate(paragraphs) if not (at and text.startswith(_NO_CUE))]
    return "\n".join(kept).split("\n")


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _WORD_TIME.sub("", line))).split())
