"""Gives each utterance its words of the transcript, and says how sure each end of those is.

The best path may pass over any utterance and any words, at a price that does not grow with their
length, so speech that was never written and text that was never spoken shift nothing. The search
runs forwards and backwards. The two together give the best score with each choice of an end, and
the lead of the best choice over the next is its margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_ray.labelling.anchors import bands
from whisper_ray.labelling.confusions import UNHEARD, Confusions
from whisper_ray.labelling.transcript import Break, Transcript
from whisper_ray.labelling.utterances import Utterance, usual_pace

# All scores are natural logarithms of odds.
_UNSPOKEN, _UNWRITTEN = -3.0, -3.0  # for passing over words, and over an utterance
_LONG_PAUSE = 0.6  # seconds
# The chance of a short pause, and of a long one, at each kind of `Break`, until it is learnt.
_PRIOR_PAUSES = np.array([[0.03, 0.2, 0.1, 0.2], [0.005, 0.05, 0.3, 0.6]])
_PRIOR_PLACES = 10
_ROUNDS = 2


class Match(NamedTuple):
    """An utterance's words, by their places."""

    first: int
    last: int
    first_margin: float
    last_margin: float


@dataclass(frozen=True)
class Alignment:
    matches: list[Match | None]
    heard: list[str]
    """Each utterance's letters."""
    confusions: Confusions
    marks: frozenset[int]
    """The kinds of `Break` at which the speaker usually pauses."""
    is_punctuated: bool
    """Most long pauses are at a break of some kind."""


def align(
    utterances: Sequence[Utterance], transcript: Transcript, language: str | None
) -> Alignment:
    """It aligns, learns from that how the model mishears and the writer punctuates, and repeats."""
    heard = _letters_heard(utterances, language)
    is_long = np.array([1, *(b.start - a.end >= _LONG_PAUSE for a, b in pairwise(utterances)), 1])
    places = np.searchsorted(transcript.offsets, bands(heard, transcript.letters))
    pairs: list[tuple[str, str]] = []
    chances = _PRIOR_PAUSES
    unwritten = np.array([_UNWRITTEN if u.is_sure else _UNWRITTEN / 4 for u in utterances])
    for _ in range(_ROUNDS):
        confusions = Confusions("".join(heard), transcript.letters, pairs)
        search = _Search(
            heard,
            unwritten,
            is_long,
            places,
            confusions.encode(transcript.letters),
            transcript.offsets,
            np.log(chances)[:, transcript.breaks] / 2,
            np.log(1 - chances.sum(0))[transcript.breaks] * (transcript.breaks > Break.NONE),
            confusions,
        )
        matches = search.matches()
        pairs = [
            (letters, transcript.letters_between(match.first, match.last))
            for letters, match in zip(heard, matches, strict=True)
            if match
        ]
        paused, seen = _count_pauses(matches, is_long, transcript.breaks)
        chances = (paused + _PRIOR_PAUSES * _PRIOR_PLACES) / (seen + _PRIOR_PLACES)
    marks = frozenset(np.flatnonzero(chances.sum(0) > 0.5).tolist()) - {Break.NONE, Break.CLAUSE}
    is_punctuated = bool(2 * paused[1, Break.NONE] < paused[1].sum())
    return Alignment(matches, heard, confusions, marks, is_punctuated)


def similarity(heard: str, written: str) -> float:
    return float(Levenshtein.normalized_similarity(heard.replace(UNHEARD, ""), written))


def _letters_heard(utterances: Sequence[Utterance], language: str | None) -> list[str]:
    """Where the model looped, or passed over speech, the words must still be given room."""
    pace, heard = usual_pace(utterances, language), []
    for utterance in utterances:
        room, letters = UNHEARD * round(pace * utterance.seconds), utterance.letters(language)
        with_room = {None: letters, "looped": room * 2, "skipped": room + letters + room}
        heard.append(with_room[utterance.fault(pace, language)])
    return heard


def _count_pauses(
    matches: Sequence[Match | None], is_long: np.ndarray, breaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By kind of break. A line's end says much in a list, and nothing in text that is wrapped."""
    paused, seen = np.zeros_like(_PRIOR_PAUSES), np.zeros(len(Break))
    for match, length in zip(matches, is_long[1:], strict=True):
        if match:
            paused[length, breaks[match.last]] += 1
            seen += np.bincount(breaks[match.first + 1 : match.last + 1], minlength=len(Break))
    return paused, seen


class _Band(NamedTuple):
    """The best scores of the paths to an utterance, at each place in its band."""

    ready: np.ndarray
    """Before it, and perhaps after words that were passed over."""
    matched: np.ndarray
    """With its words ending here."""


@dataclass(frozen=True)
class _Search:
    heard: Sequence[str]
    unwritten: np.ndarray
    """The score for passing over each."""
    is_long: np.ndarray
    """Of the pause before each utterance, and after the last."""
    bands: np.ndarray
    written: np.ndarray
    offsets: np.ndarray
    pauses: np.ndarray
    """Half the score of a short and of a long pause at each place. Each side of it pays one."""
    unpaused: np.ndarray
    """The score of no pause at each place."""
    confusions: Confusions

    def matches(self) -> list[Match | None]:
        ahead, behind = self._sweep(), reversed(self._reversed()._sweep())
        found: list[Match | None] = []
        each = zip(self.bands[:, 0].tolist(), self.unwritten, ahead, behind, strict=True)
        for offset, unwritten, forward, backward in each:
            starts = forward.ready + backward.matched[::-1]
            ends = forward.matched + backward.ready[::-1]
            without = (forward.ready + backward.ready[::-1]).max() + unwritten
            (first, lead), (last, last_lead) = _best(starts, without), _best(ends, without)
            is_matched = first < last and starts[first] > without
            found.append(
                Match(offset + first, offset + last, lead, last_lead) if is_matched else None
            )
        return found

    def _reversed(self) -> "_Search":
        return _Search(
            [letters[::-1] for letters in reversed(self.heard)],
            self.unwritten[::-1],
            self.is_long[::-1],
            len(self.offsets) - 1 - self.bands[::-1, ::-1],
            self.written[::-1],
            self.offsets[-1] - self.offsets[::-1],
            self.pauses[:, ::-1],
            self.unpaused[::-1],
            self.confusions,
        )

    def _sweep(self) -> list[_Band]:
        scores = np.full(len(self.offsets), -np.inf)
        scores[0], leaving, reached, swept = 0, -np.inf, 0, []
        for number, (first, last) in enumerate(self.bands.tolist()):
            band, edge = slice(first, last + 1), _UNSPOKEN / 2 + self.pauses[1, reached : last + 1]
            # `leaving` is the best path that began to pass over words before this band.
            passing = np.maximum.accumulate(np.append(leaving, scores[reached : last + 1] + edge))
            ready = np.maximum(scores[band], (passing[:-1] + edge)[first - reached :])
            leaving, reached = passing[first - reached], first

            offsets = self.offsets[band] - self.offsets[first]
            letters = np.full(offsets[-1] + 1, -np.inf)
            passed = self.unpaused[band].cumsum()
            letters[offsets] = ready + self.pauses[self.is_long[number], band] - passed
            written = self.written[self.offsets[first] : self.offsets[last]]
            matched = self.confusions.extend(letters, self.heard[number], written)[offsets]
            matched += self.pauses[self.is_long[number + 1], band] + passed - self.unpaused[band]
            scores[band] = np.maximum(matched, ready + self.unwritten[number])
            swept.append(_Band(ready, matched))
        return swept


def _best(scores: np.ndarray, rival: float) -> tuple[int, float]:
    at = int(scores.argmax())
    return at, float(scores[at] - np.delete(scores, at).max(initial=rival))
