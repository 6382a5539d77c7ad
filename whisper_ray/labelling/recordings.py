"""From what was heard in each recording to its segments, and the text that none of them holds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.readers.speech.sidecars import SUBTITLES
from whisper_ray.data.types import Example
from whisper_ray.labelling.alignment import similarity
from whisper_ray.labelling.listening import Heard
from whisper_ray.labelling.segments import (
    Limits,
    Segment,
    aligned_segments,
    transcribed_segments,
    with_margins,
)
from whisper_ray.labelling.transcript import Transcript, letters_of
from whisper_ray.labelling.utterances import Utterance, utterances_in

_KEPT_SHARE = 0.55  # of the speech that has no transcript
_NEVER_BELOW, _ALWAYS_ABOVE = 0.6, 0.97  # the model's confidence
_STEPS = 1000


@dataclass(frozen=True)
class Labelled:
    number: int
    recording: Example
    language: str | None
    segments: list[Segment]
    transcript: Transcript | None
    """None if the model's own words are the labels."""
    warning: str | None = None

    def unspoken(self) -> Iterator[tuple[int, int]]:
        """The places between which the transcript's words were not found in the speech."""
        found = [segment.places for segment in self.segments if segment.places]
        edges = [0, *chain(*found), len(self.transcript or ())]
        return ((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


@dataclass(frozen=True)
class Labeller:
    heard: Heard
    texts: Any
    """The index's column of transcripts."""

    def each(self, min_score: float | None) -> Iterator[Labelled]:
        """`min_score` is for the model's own labels."""
        for position in range(len(self.texts)):
            if found := self._label(position):
                least = 0 if found.transcript is not None else min_score or 0
                segments = [
                    replace(s, reason="low_score")
                    if not s.reason and (s.score < least or not s.text)
                    else s
                    for s in found.segments
                ]
                yield replace(found, segments=segments)

    def usual_min_score(self) -> float | None:
        """A model's confidence ranks its labels well, and says less of how right they all are."""
        speech = np.zeros(_STEPS + 1)
        for position in range(len(self.texts)):
            found = None if self.texts[position].as_py() else self._label(position)
            for segment in found.segments if found else ():
                speech[math.floor(segment.score * _STEPS) * (not segment.reason)] += segment.speech
        if not speech.any():
            return None
        steps = np.searchsorted(speech[::-1].cumsum(), _KEPT_SHARE * speech.sum())
        return float(np.clip((_STEPS - steps) / _STEPS, _NEVER_BELOW, _ALWAYS_ABOVE))

    def _label(self, position: int) -> Labelled | None:
        if not (heard := self.heard.of(position)):
            return None
        (recording,), text = self.heard.index.examples([position]), self.texts[position].as_py()
        seconds, language = recording["length"] / SAMPLE_RATE, heard["language"]
        words = (word for segment in heard["segments"] for word in segment["words"])
        utterances = utterances_in(heard["speech"], words, self._limits.speech)
        transcript = Transcript.of(text, language) if text else None
        if transcript is None:
            segments = transcribed_segments(utterances, self._limits)
        elif seconds <= self._limits.seconds and not _is_subtitles(recording):
            segments = [_whole(seconds, utterances, heard["text"], transcript, language)]
        else:
            segments = aligned_segments(utterances, transcript, language, self._limits)
        segments = with_margins(segments, seconds)
        return Labelled(position, recording, language, segments, transcript, heard.get("warning"))

    @property
    def _limits(self) -> Limits:
        task = self.heard.task

        def holds_text(text: str) -> bool:
            return task.capacity.holds_text(len(task.vocabulary.encode([text])[0]) + 2)

        return Limits(task.capacity.samples / SAMPLE_RATE, holds_text)


def _is_subtitles(recording: Example) -> bool:
    return str(recording.get("file")).lower().endswith(SUBTITLES)


def _whole(
    seconds: float, utterances: list[Utterance], heard: str, text: Transcript, language: str | None
) -> Segment:
    """A clip that fits a window needs no cut, and keeps all of its transcript."""
    score, speech = (
        similarity(letters_of(heard, language), text.letters),
        sum(u.seconds for u in utterances),
    )
    return Segment(
        0, seconds, speech, heard, " ".join(text.text.split()), score, None, (0, len(text))
    )
