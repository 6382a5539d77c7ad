"""SRT and WebVTT. Each cue is a clip; the index then joins neighbours into windows."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.textfile import LONGEST_ANNOTATION, read_text
from whisper_ray.data.rows import Clip, Note, Record, seconds
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|\{\\[^{}]*\}", re.I)
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_NO_CUE = ("WEBVTT", "NOTE", "STYLE", "REGION")
MOST_CUES = 500_000
_FLASH_S = 0.05  # a cue that only shows the lines before, while they move up


class _Cue(NamedTuple):
    line: int
    start: str
    end: str
    spoken: list[str]


Carried = Callable[[list[str], _Cue], int]
"""How many characters at the start of a cue only repeat the lines that were shown before it."""


def read_cues(file: Location, recording: Clip, data: DataConfig) -> Iterator[Record]:
    """A clip of the recording for each cue that has words."""
    text = read_text(file, data.encoding, LONGEST_ANNOTATION)
    cues = _cues(file, text)
    if _WORD_TIME.search(text):  # only automatic captions have those
        fresh = _without_repeats(cues, _last_line)
    elif carried := _how_they_roll(cues):
        yield Note(f"{file}: each cue repeats words of the one before, and those are read once.")
        fresh = _without_repeats(cues, carried)
    else:
        fresh = (" ".join(cue.spoken) for cue in cues)
    spoken = ((cue, words) for cue, words in zip(cues, fresh, strict=True) if words)
    for number, ((line, start, end, _), words) in enumerate(spoken):
        name = f"{recording.id}@{start.strip()[:20]}"
        clip = Clip(line, name, words, recording.audio, str(file), cue=number)
        yield clip.cut(start, end) if end else clip.reject("malformed", "the cue has no end time")
    if empty := sum(not cue.spoken for cue in cues):
        yield Note(f"{file}: {empty:,} cues have no words, and are passed over.")


def _cues(file: Location, text: str) -> list[_Cue]:
    if text.count("-->") > MOST_CUES or text.count("\n") > 8 * MOST_CUES:
        raise UserError(
            f"{file} has over {MOST_CUES:,} cues or {8 * MOST_CUES:,} lines, which is the limit. "
            "Split it."
        )
    lines = [line.lstrip("\ufeff\x1a") for line in text.removesuffix("\n").split("\n")]
    if not (starts := [at for at, line in enumerate(lines) if "-->" in line]):
        raise UserError(f"{file} has no cue, such as 00:00:01,000 --> 00:00:02,500. Check it.")
    cues = []
    for at, following in zip(starts, [*starts[1:], None], strict=True):
        spoken = filter(None, map(_plain, _body(lines[at + 1 : following], following)))
        start, _, rest = lines[at].partition("-->")
        cues.append(_Cue(at + 1, start, "".join(rest.split(maxsplit=1)[:1]), list(spoken)))
    return cues


def _without_repeats(cues: list[_Cue], carried: Carried) -> Iterator[str]:
    shown: list[str] = []
    for cue in cues:
        yield " ".join(cue.spoken)[carried(shown, cue) :].strip()
        shown = cue.spoken or shown


def _last_line(shown: list[str], cue: _Cue) -> int:
    return len(shown[-1]) if shown and cue.spoken[:1] == shown[-1:] else 0


def _last_lines(shown: list[str], cue: _Cue) -> int:
    """The most that leave something new, unless the cue is too brief to bring any."""
    most = min(len(shown), len(cue.spoken), 4)
    counts = [n for n in range(most, 0, -1) if shown[-n:] == cue.spoken[:n]]
    lines = next(
        (n for n in counts if n < len(cue.spoken) or _is_a_flash(cue)), max(counts, default=0)
    )
    return len(" ".join(cue.spoken[:lines]))


def _last_words(shown: list[str], cue: _Cue) -> int:
    """For live captions, whose last line grows by a word at a time."""
    tails = (" ".join(shown[-n:]) for n in range(min(len(shown), 4), 0, -1))
    return next(
        (len(tail) for tail in tails if f"{' '.join(cue.spoken)} ".startswith(f"{tail} ")), 0
    )


def _how_they_roll(cues: list[_Cue]) -> Carried | None:
    """People repeat themselves too, but not in most cues, and not with no pause between."""
    pairs = list(pairwise(cue for cue in cues if cue.spoken))

    def rolls(before: _Cue, cue: _Cue, carried: Carried) -> bool:
        if not (repeated := carried(before.spoken, cue)):
            return False
        gap = (seconds(cue.start) or 0) - (seconds(before.end) or 0)
        is_new = cue.spoken != before.spoken and repeated < len(" ".join(cue.spoken))
        return gap < 0.5 and (is_new or _is_a_flash(cue))

    by_lines, by_words = (
        sum(rolls(*pair, how) for pair in pairs) for how in (_last_lines, _last_words)
    )
    if by_words - by_lines >= max(4, len(pairs) / 4) and 2 * by_words > len(pairs):
        return _last_words
    is_sure = by_lines > 1 or any(_is_a_flash(cue) for _, cue in pairs)
    return _last_lines if is_sure and 2 * by_lines > len(pairs) else None


def _is_a_flash(cue: _Cue) -> bool:
    return (seconds(cue.end) or 0) - (seconds(cue.start) or 0) < _FLASH_S


def _body(lines: list[str], following: int | None) -> list[str]:
    """Without comments, or the next cue's number or name, which stands just above its times."""
    is_label = lines and (lines[-1].strip().isdecimal() or "" in map(str.strip, lines[-2:-1]))
    if following and is_label:
        lines = lines[:-1]
    paragraphs = re.split(r"\n\s*\n", "\n".join(lines))
    kept = [text for at, text in enumerate(paragraphs) if not (at and text.startswith(_NO_CUE))]
    return "\n".join(kept).split("\n")


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _WORD_TIME.sub("", line))).split())
