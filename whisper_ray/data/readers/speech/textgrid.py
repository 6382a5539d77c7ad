"""Praat's TextGrids, long or short. Each interval that has words is a clip."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.listing import composed
from whisper_ray.data.readers.files.textfile import LONGEST_ANNOTATION, read_text
from whisper_ray.data.rows import Clip, Note, Record
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

MOST_INTERVALS = 1_000_000
# As in Praat, only texts, numbers that stand alone and flags count. The rest is comment.
_VALUE = re.compile(
    r'(?:![^\n]*+|\[[^\[\]"\n]*+\]|[^\W\d]\w*+|[^"\d<.-]|[<.-](?!\d|\.\d|exists>|absent>))*+'
    r'(?:"(?P<text>(?:[^"]++|"")*+)"|(?P<number>-?[\d.]++(?:[eE][-+]?\d++)?)|<(?P<flag>\w++)>)'
)
_PAUSES = {"", "sil", "sp", "<sil>", "<p:>", "<eps>"}  # as aligners write them
_OF_SOUNDS = re.compile(r"(?<![a-z])(phones?|phonemes?|phonetic|phon|syllables?|mau|kan-mau)$")
_LIKELIEST = (
    re.compile(r"(?<![a-z])(utt(erance)?s?|sentences?|phrases?|transcript(ion)?s?|text|ortho\w*)$"),
    re.compile(r"(?<![a-z])(words?|ort(-mau)?)$"),
)
_PAUSE_S, _LONGEST_PHRASE_S = 0.3, 15


class Interval(NamedTuple):
    start: float
    end: float
    text: str
    line: int


class Tier(NamedTuple):
    number: int
    name: str
    intervals: list[Interval]  # those that have words


def read_textgrid(file: Location, recording: Clip, data: DataConfig) -> Iterator[Record]:
    tiers = _Parser(file, read_text(file, data.encoding, LONGEST_ANNOTATION)).tiers()
    chosen = _choose(file, tiers, data)
    spoken = ((interval, tier) for tier in chosen for interval in _as_phrases(tier.intervals))
    for (start, end, text, line), tier in sorted(spoken, key=lambda pair: pair[0]):
        clip = Clip(line, f"{recording.id}@{start:.3f}", text, recording.audio, str(file))
        clip.speaker = f"{file.stem} {tier.name}" if chosen[1:] else ""
        yield clip.cut(f"{start + 0:f}", f"{end:f}")
    others = [t.name for t in tiers if t.intervals and t.number not in {c.number for c in chosen}]
    if others and not data.text_column and not all(map(_is_of_sounds, others)):
        yield Note(
            f"{file}: the tier {chosen[0].name} is read, and not {', '.join(others[:8])}. "
            "Name others with data.text_column."
        )


def _choose(file: Location, tiers: list[Tier], data: DataConfig) -> list[Tier]:
    filled = [tier for tier in tiers if tier.intervals]
    if not filled:
        raise UserError(f"{file} has no interval with words in it. Fill it in, or remove it.")
    if data.text_column:
        wanted = [name.strip() for name in composed(data.text_column).lower().split(",")]
        if chosen := [tier for tier in tiers if any(_is_named(tier, name) for name in wanted)]:
            return chosen
    else:
        of_words = [tier for tier in filled if not _is_of_sounds(tier.name)]
        likely = ([t for t in of_words if name.search(t.name.lower())] for name in _LIKELIEST)
        chosen = next(filter(None, likely), of_words)
        if len(chosen) == 1 or (chosen and _take_turns(chosen)):
            return chosen
    raise UserError(
        f"{file} has the tiers {', '.join(tier.name[:40] for tier in filled[:20])}. Name the one "
        "with the transcript in data.text_column, or one for each speaker, as in A,B or spk*."
    )


def _is_named(tier: Tier, name: str) -> bool:
    own = composed(tier.name).lower()
    return name in (own, str(tier.number)) or fnmatchcase(own, name)


def _is_of_sounds(name: str) -> bool:
    return bool(_OF_SOUNDS.search(name.lower()))


def _take_turns(tiers: list[Tier]) -> bool:
    """As speakers do. A tier of translations or notes lies over another instead."""
    spans = sorted((i.start, i.end) for tier in tiers for i in tier.intervals)
    overlap, reached = 0.0, 0.0
    for start, end in spans:
        overlap, reached = overlap + max(min(end, reached) - start, 0), max(reached, end)
    return 2 * overlap < min(sum(i.end - i.start for i in tier.intervals) for tier in tiers)


def _as_phrases(intervals: list[Interval]) -> list[Interval]:
    """An aligner gives each word an interval. Those between two pauses are joined."""
    are_words = intervals and all(" " not in interval.text for interval in intervals)
    if not are_words or median(interval.end - interval.start for interval in intervals) >= 1:
        return intervals
    phrases = [[intervals[0]]]
    for before, word in pairwise(intervals):
        is_too_long = word.end - phrases[-1][0].start > _LONGEST_PHRASE_S
        if is_too_long or word.start - before.end >= _PAUSE_S:
            phrases.append([])
        phrases[-1].append(word)
    return [
        words[0]._replace(end=words[-1].end, text=" ".join(word.text for word in words))
        for words in phrases
    ]


class _Parser:
    def __init__(self, file: Location, text: str) -> None:
        self._file, self._text = file, text
        self._at, self._line, self._room = 0, 1, MOST_INTERVALS

    def tiers(self) -> list[Tier]:
        if not self._next("text").startswith("ooTextFile") or self._next("text") != "TextGrid":
            raise self._damaged('"ooTextFile" and "TextGrid"')
        self._number(), self._number()
        count = self._count() if self._next("flag") == "exists" else 0
        tiers = [self._tier(number) for number in range(1, count + 1)]
        if _VALUE.match(self._text, self._at):
            raise self._damaged("the end, by the sizes that it gives,")
        return tiers

    def _tier(self, number: int) -> Tier:
        has_intervals, name = self._next("text") == "IntervalTier", self._next("text")
        self._number(), self._number()
        intervals = []
        for _ in range(self._count()):
            start, end = self._number(), self._number() if has_intervals else 0
            text = " ".join(self._next("text").replace('""', '"').split())
            if has_intervals and text not in _PAUSES:
                intervals.append(Interval(start, end, text, self._line))
        return Tier(number, name[:200], intervals)

    def _count(self) -> int:
        count = int(min(max(self._number(), 0), 2 * MOST_INTERVALS))
        self._room -= count
        if self._room < 0:
            raise UserError(
                f"{self._file} has over {MOST_INTERVALS:,} intervals, which is the limit. Split it."
            )
        return count

    def _number(self) -> float:
        try:
            return float(self._next("number"))
        except ValueError:
            raise self._damaged("a number") from None

    def _next(self, kind: str) -> str:
        if value := _VALUE.match(self._text, self._at):
            self._line += self._text.count("\n", self._at, value.end())
            self._at = value.end()
        if not value or value[kind] is None:
            raise self._damaged(f"a {kind}")
        return value[kind]

    def _damaged(self, expected: str) -> UserError:
        return UserError(
            f"{self._file}, line {self._line}: {expected} should come here in a TextGrid. "
            "Open it in Praat, and save it as a text file."
        )
