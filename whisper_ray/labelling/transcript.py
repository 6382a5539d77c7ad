"""A transcript as words, with the letters that are compared and the breaks between them."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

import numpy as np

from whisper_ray.metrics.spelling import UNSPACED, alike

_CLOSING = r"""["'»«”’)\]」』]*"""
_ENDS_A_SENTENCE = re.compile(rf"[.!?…؟۔।॥。！？։።:：]{_CLOSING}\s*$|[)\]]\s*$")
_ENDS_A_CLAUSE = re.compile(rf"[,;،؛、，；–—]{_CLOSING}\s*$")
_OPENS_AN_ASIDE = ("(", "[")
_TOKEN = re.compile(rf"{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})\S)+")
_TIME_STAMP = re.compile(r"[\[(]?\d\d?:\d\d:\d\d([.,]\d+)?[\])]?|[\[(]\d+:\d\d([.,]\d+)?[\])]")


class Break(IntEnum):
    """What the writer put between two words."""

    NONE = 0
    CLAUSE = 1
    LINE = 2
    SENTENCE = 3


@dataclass(frozen=True)
class Transcript:
    """A place is the gap before a word, or after the last: there is one more than words."""

    text: str
    spans: list[tuple[int, int]]
    """Of each word in `text`, with its punctuation."""
    letters: str
    offsets: np.ndarray
    """Of each place, in `letters`."""
    breaks: np.ndarray
    """At each place."""

    @classmethod
    def of(cls, text: str, language: str | None) -> "Transcript":
        spans = list(_words(text, language))
        spelt = [letters_of(text[start:end], language) for start, end in spans]
        inner = [_break(text, *pair) for pair in pairwise(spans)]
        breaks = np.array([Break.SENTENCE, *inner, Break.SENTENCE][: len(spans) + 1])
        return cls(text, spans, "".join(spelt), np.cumsum([0, *map(len, spelt)]), breaks)

    def __len__(self) -> int:
        return len(self.spans)

    def between(self, first: int, last: int) -> str:
        """As the user wrote it, on one line."""
        return " ".join(self.text[self.spans[first][0] : self.spans[last - 1][1]].split())

    def letters_between(self, first: int, last: int) -> str:
        return self.letters[self.offsets[first] : self.offsets[last]]


@lru_cache(2**16)
def letters_of(word: str, language: str | None) -> str:
    """With no case, punctuation or spaces, none of which can be heard."""
    return unicodedata.normalize("NFD", alike(word, "", language)[0].replace(" ", ""))


def _words(text: str, language: str | None) -> Iterator[tuple[int, int]]:
    """Punctuation that stands alone goes with the word before it on its line, or else the next."""
    word: tuple[int, int] | None = None
    waiting: int | None = None
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        if letters_of(token[0], language) and not _is_a_mark(token[0]):
            yield from [word] if word else []
            is_led = waiting is not None and "\n" not in text[waiting:start]
            word, waiting = (waiting if is_led and waiting is not None else start, end), None
        elif word and waiting is None and _trails(text[word[1] : start], token[0]):
            word = (word[0], end)
        elif waiting is None or "\n" in text[waiting:start]:
            waiting = start
    yield from [word] if word else []


def _is_a_mark(token: str) -> bool:
    return unicodedata.category(token[0])[0] == "M"


def _trails(space: str, token: str) -> bool:
    return "\n" not in space and unicodedata.category(token[0]) not in ("Ps", "Pi")


def _break(text: str, before: tuple[int, int], after: tuple[int, int]) -> Break:
    word, following = text[slice(*before)], text[slice(*after)]
    lines = text.count("\n", before[1], after[0])
    is_aside = following.startswith(_OPENS_AN_ASIDE) or any(
        map(_TIME_STAMP.fullmatch, (word, following))
    )
    if lines > 1 or is_aside:
        return Break.SENTENCE
    if _ENDS_A_SENTENCE.search(word[-8:]):
        return Break.SENTENCE if lines or not _is_shortened(word, following) else Break.CLAUSE
    if lines:
        return Break.LINE
    return Break.CLAUSE if _ENDS_A_CLAUSE.search(word[-8:]) else Break.NONE


def _is_shortened(word: str, following: str) -> bool:
    """Such as Mr., p.m., or the German 3. before a month."""
    stem = word.removesuffix(".").lstrip("\"'«“„(")
    is_brief = len(stem) <= 3 and (stem[:1].isupper() or stem.isdecimal())
    return word.endswith(".") and (is_brief or "." in stem.rstrip(".") or following[0].islower())
