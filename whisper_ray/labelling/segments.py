"""Cuts a recording at pauses into segments, each with its text or the reason that it has none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from whisper_ray.labelling.alignment import Alignment, Match, align, similarity
from whisper_ray.labelling.transcript import Break, Transcript
from whisper_ray.labelling.utterances import Utterance
from whisper_ray.metrics.spelling import without_needless_spaces

REASONS = {
    "not_written": "speech that is not in the transcript",
    "differs": "speech that differs too much from its text",
    "unsure_edge": "speech whose first or last word is in doubt",
    "too_long": "speech with no sure pause for a whole window",
    "low_score": "speech that scored too low",
}

_MARGIN = 0.15  # seconds kept around speech, for an onset too weak to be found
# Seconds of a pause that ends a segment: after a sentence, in unpunctuated text, and anywhere.
_SENTENCE_PAUSE, _ENDING_PAUSE, _LONGEST_PAUSE = 0.55, 1.0, 3.0
# Natural logarithms of odds.
_SURE_EDGE, _WORST_RUN = 3.0, 22.0
_EVIDENCE_FOR_A_JUMP = 4.0  # at each end where speech or text is passed over
_EVIDENCE_FOR_A_SENTENCE = 6.0  # that shares its segment with others


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    speech: float
    """Its seconds, without the pauses."""
    heard: str
    text: str = ""
    score: float = 0.0
    reason: str | None = None
    """Why it is left out: one of `REASONS`."""
    places: tuple[int, int] | None = None
    """Of its text, in the transcript."""


class Limits(NamedTuple):
    seconds: float
    holds_text: Callable[[str], bool]

    @property
    def speech(self) -> float:
        return self.seconds - 2 * _MARGIN - 0.01


def aligned_segments(
    utterances: Sequence[Utterance], transcript: Transcript, language: str | None, limits: Limits
) -> list[Segment]:
    if not (utterances and len(transcript)):
        return [replace(_segment([u]), reason="not_written") for u in utterances]
    cutter = _Cutter(utterances, align(utterances, transcript, language), transcript, limits)
    return list(cutter.segments())


def transcribed_segments(utterances: Sequence[Utterance], limits: Limits) -> list[Segment]:
    """Each is a sentence, or as much of one as fits. Its score is the model's confidence."""

    def is_an_end(at: int) -> bool:
        before, after = utterances[at - 1 : at + 1]
        if after.start - before.end >= _ENDING_PAUSE or not (before.words and after.words):
            return True
        if after.start - before.end < _SENTENCE_PAUSE:
            return False
        pair = Transcript.of(f"{before.words[-1]['word']} {after.words[0]['word']}", None)
        return len(pair) == 2 and pair.breaks[1] == Break.SENTENCE

    def fits(first: int, last: int) -> bool:
        segment = _segment(utterances[first:last])
        return segment.end - segment.start <= limits.speech and limits.holds_text(segment.heard)

    ends = [0, *filter(is_an_end, range(1, len(utterances))), len(utterances)]
    found = []
    for sentence in pairwise(ends if utterances else ()):
        for first, last in _split(*sentence, utterances, fits, lambda _: True):
            group = utterances[first:last]
            words, segment = [word for u in group for word in u.words], _segment(group)
            score = _confidence(words) * any(u.is_sure for u in group)
            reason = None if fits(first, last) else "too_long"
            found.append(replace(segment, text=segment.heard, score=score, reason=reason))
    return found


def with_margins(segments: Sequence[Segment], seconds: float) -> list[Segment]:
    """Neighbours that are close share the pause between them."""
    middles = [0, *((a.end + b.start) / 2 for a, b in pairwise(segments)), seconds]
    return [
        replace(
            segment, start=max(segment.start - _MARGIN, low), end=min(segment.end + _MARGIN, high)
        )
        for segment, (low, high) in zip(segments, pairwise(middles), strict=False)
    ]


@dataclass(frozen=True)
class _Cutter:
    utterances: Sequence[Utterance]
    alignment: Alignment
    transcript: Transcript
    limits: Limits

    def segments(self) -> Iterator[Segment]:
        count = len(self.utterances)
        for sentence in pairwise([0, *filter(self._is_an_end, range(1, count)), count]):
            for first, last in _split(*sentence, self.utterances, self._fits, self._is_sure):
                yield self._judged(first, last)

    def _is_an_end(self, at: int) -> bool:
        """Of a sentence, or of a stretch in which speech and text run together."""
        if self._jumps(at) or not (after := self.alignment.matches[at]):
            return True
        pause = self.utterances[at].start - self.utterances[at - 1].end
        is_long = pause >= (_LONGEST_PAUSE if self.alignment.is_punctuated else _ENDING_PAUSE)
        is_marked = pause >= _SENTENCE_PAUSE and self._is_marked(after.first)
        # One sure side is enough, or a doubtful neighbour would take it along.
        return self._is_sure(at, by=max) and (is_long or is_marked)

    def _jumps(self, at: int) -> bool:
        """Whether speech or text is passed over before this utterance."""
        matches = self.alignment.matches
        ends = matches[at - 1] if at else Match(0, 0, 0, 0)
        begins = matches[at] if at < len(matches) else Match(len(self.transcript), 0, 0, 0)
        return not (ends and begins and ends.last == begins.first)

    def _is_marked(self, place: int) -> bool:
        kind = self.transcript.breaks[place]
        return bool(kind == Break.SENTENCE or kind in self.alignment.marks)

    def _is_sure(self, at: int, by: Callable[[float, float], float] = min) -> bool:
        before, after = self.alignment.matches[at - 1 : at + 1]
        return bool(before and after and by(before.last_margin, after.first_margin) >= _SURE_EDGE)

    def _match(self, first: int, last: int) -> Match | None:
        begins, ends = self.alignment.matches[first], self.alignment.matches[last - 1]
        return begins and ends and begins._replace(last=ends.last, last_margin=ends.last_margin)

    def _fits(self, first: int, last: int) -> bool:
        if self.utterances[last - 1].end - self.utterances[first].start > self.limits.speech:
            return False
        match = self._match(first, last)
        return not match or self.limits.holds_text(self.transcript.between(*match[:2]))

    def _judged(self, first: int, last: int) -> Segment:
        segment = _segment(self.utterances[first:last])
        if not (match := self._match(first, last)):
            return replace(segment, reason="not_written")
        places, heard = (match.first, match.last), "".join(self.alignment.heard[first:last])
        jumps = [place for place, at in zip(places, (first, last), strict=True) if self._jumps(at)]
        # What is left out in mid-sentence is more often a word that the model did not hear.
        is_torn = self.alignment.is_punctuated and not all(map(self._is_marked, jumps))
        reason: str | None
        if not self._fits(first, last):
            reason = "too_long"
        elif self._differs(heard, *places, least=_EVIDENCE_FOR_A_JUMP * len(jumps)):
            reason = "differs"
        else:
            is_sure = min(match.first_margin, match.last_margin) >= _SURE_EDGE and not is_torn
            reason = None if is_sure else "unsure_edge"
        text, written = self.transcript.between(*places), self.transcript.letters_between(*places)
        score = similarity(heard, written)
        return replace(segment, text=text, score=score, reason=reason, places=places)

    def _differs(self, heard: str, first: int, last: int, least: float) -> bool:
        confusions, letters = self.alignment.confusions, self.transcript.letters_between
        evidence = confusions.evidence(heard, letters(first, last))
        if evidence < least or confusions.worst_run(heard, letters(first, last)) > _WORST_RUN:
            return True
        ends = [first, *filter(self._is_marked, range(first + 1, last)), last]
        others = (letters(first, start) + letters(end, last) for start, end in pairwise(ends))
        return len(ends) > 2 and any(
            evidence - confusions.evidence(heard, rest) < _EVIDENCE_FOR_A_SENTENCE
            for rest in others
        )


def _split(
    first: int,
    last: int,
    utterances: Sequence[Utterance],
    fits: Callable[[int, int], bool],
    may_cut: Callable[[int], bool],
) -> Iterator[tuple[int, int]]:
    """At the longest pauses, until each part fits or has nowhere to be cut."""
    waiting = [(first, last)]
    while waiting:
        first, last = waiting.pop()
        if fits(first, last) or not (cuts := list(filter(may_cut, range(first + 1, last)))):
            yield first, last
            continue
        # Nearer the middle is better, so that like pauses do not give slivers.
        *_, cut = max(
            (
                (utterances[at].start - utterances[at - 1].end + 0.05) * min(at - first, last - at),
                at,
            )
            for at in cuts
        )
        waiting += [(cut, last), (first, cut)]


def _confidence(words: Sequence[dict[str, Any]]) -> float:
    lengths = [len(word["word"]) for word in words]
    return fmean([word["confidence"] for word in words], lengths) if words else 0.0


def _segment(group: Sequence[Utterance]) -> Segment:
    heard = without_needless_spaces(" ".join(word["word"] for u in group for word in u.words))
    return Segment(group[0].start, group[-1].end, sum(u.seconds for u in group), heard)
