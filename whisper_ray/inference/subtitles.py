"""Cuts timed words into subtitles that can be read: two short lines, shown for a few seconds."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from whisper_ray.metrics.spelling import without_needless_spaces

Word = dict[str, Any]

_PAUSE = 0.8  # seconds, after which a cue would show words long before they are spoken
_SHORTEST, _LINGERS = 1.0, 0.2  # seconds: for which a cue is shown, and after its last word
_MARKS = tuple(".,;:!?…،؛؟、。，！？")


def cut_into_cues(
    segments: Sequence[dict[str, Any]], line_length: int, seconds: float
) -> list[dict[str, Any]]:
    """Each has its `start`, its `end` and its `lines`. None reaches into the next."""
    groups = [g for segment in segments for g in _groups(segment["words"], line_length, seconds)]
    cues = []
    for words, following in zip(groups, [*groups[1:], None], strict=False):
        start, end = words[0]["start"], words[-1]["end"]
        shown = min(max(end + _LINGERS, start + _SHORTEST), max(start + seconds, end))
        end = min(shown, following[0]["start"]) if following else shown
        cues.append({"start": start, "end": round(end, 3), "lines": _lines(words, line_length)})
    return cues


def _groups(words: Sequence[Word], line_length: int, seconds: float) -> Iterator[Sequence[Word]]:
    """What does not fit is halved, at a pause or a mark near its middle."""
    waiting = [words]
    while waiting:
        words = waiting.pop()
        pauses = [0, *(b["start"] - a["end"] for a, b in pairwise(words))]
        is_brief = words[-1]["end"] - words[0]["start"] <= seconds and max(pauses) < _PAUSE
        if len(words) == 1 or (
            is_brief and max(map(len, _lines(words, line_length))) <= line_length
        ):
            yield words
            continue
        merits = (
            (2 * pauses[at] + 0.25 * _ends_a_clause(words[at - 1]) - abs(at / len(words) - 0.5), at)
            for at in range(1, len(words))
        )
        cut = max(merits)[1]
        waiting += [words[cut:], words[:cut]]


def _lines(words: Sequence[Word], line_length: int) -> list[str]:
    if len(whole := _text(words)) <= line_length or len(words) == 1:
        return [whole]
    pairs = ([_text(words[:at]), _text(words[at:])] for at in range(1, len(words)))
    return min(pairs, key=lambda pair: max(map(len, pair)))


def _text(words: Sequence[Word]) -> str:
    return without_needless_spaces(" ".join(word["word"] for word in words))


def _ends_a_clause(word: Word) -> bool:
    return bool(word["word"].endswith(_MARKS))
