"""What was heard in a recording, as the stretches of speech between its pauses."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from whisper_ray.labelling.transcript import letters_of

SHORTEST_PAUSE = 0.12  # seconds. The closure of a p or a t can last nearly as long
_SHORTEST_UNHEARD = 0.5  # seconds. Less than this, with no word in it, is a breath or a click
_SLOWEST, _FASTEST = 0.5, 2.0  # of the usual letters a second, beyond which the model has failed


@dataclass
class Utterance:
    start: float
    end: float
    is_sure: bool
    """That it is speech, by the voice activity detector."""
    words: list[dict[str, Any]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def letters(self, language: str | None) -> str:
        return "".join(letters_of(word["word"], language) for word in self.words)

    def fault(self, pace: float, language: str | None) -> Literal["looped", "skipped"] | None:
        """Whether the model wrote far more or far less than so much speech holds."""
        count, usual = len(self.letters(language)), pace * self.seconds
        if count > _FASTEST * usual + 5:
            return "looped"
        return "skipped" if count < _SLOWEST * usual and self.is_sure else None


def usual_pace(utterances: Sequence[Utterance], language: str | None) -> float:
    """In letters a second."""
    paces = (len(utterance.letters(language)) / utterance.seconds for utterance in utterances)
    return float(np.median([*filter(None, paces)] or [1]))


def utterances_in(
    speech: Iterable[Sequence[Any]], words: Iterable[dict[str, Any]], longest: float
) -> list[Utterance]:
    """`speech` is regions, in order: each one's start, its end, and whether it is surely speech."""
    found: list[Utterance] = []
    for start, end, is_sure in speech:
        last = found[-1] if found else None
        if last and start - last.end < SHORTEST_PAUSE and end - last.start <= longest:
            last.end, last.is_sure = end, last.is_sure or is_sure
        else:
            found.append(Utterance(start, end, is_sure))
    starts = [utterance.start for utterance in found]
    for word in words if found else ():
        found[max(bisect_right(starts, (word["start"] + word["end"]) / 2) - 1, 0)].words.append(
            word
        )
    return [u for u in found if u.words or (u.is_sure and u.seconds >= _SHORTEST_UNHEARD)]
