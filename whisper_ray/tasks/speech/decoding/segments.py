"""Reads Whisper's tokens as timed segments, and joins segments into a transcript."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.metrics.spelling import UNSPACED
from whisper_ray.tasks.speech.decoding.pieces import Piece
from whisper_ray.tasks.speech.decoding.words import Attend, timed_words
from whisper_ray.tasks.speech.vocabulary import Vocabulary

NO_SPEECH_FOUND = "No speech was found. If there is some, set decode.vad=false."
_SLIVER = SAMPLE_RATE // 5  # of a neighbour's speech, which a timestamp may take in by mistake


class Span(NamedTuple):
    """In samples from its window's start. One that the model left open has no `end`."""

    start: int
    end: int | None
    tokens: list[int]
    log_probabilities: list[float]


def spans_in(
    tokens: list[int], scores: list[float], vocabulary: Vocabulary, timed: bool
) -> list[Span]:
    spans: list[Span] = []
    for token, score in zip(tokens, scores, strict=True):
        is_open = bool(spans) and spans[-1].end is None
        if vocabulary.is_text(token):
            if not is_open:
                spans.append(Span(0, None, [], []))
            spans[-1].tokens.append(token)
            spans[-1].log_probabilities.append(score)
        elif timed and vocabulary.is_timestamp(token):
            at = vocabulary.sample_at(token)
            spans.append(spans.pop()._replace(end=at) if is_open else Span(at, None, [], []))
    return spans


def broke_off_at(spans: Sequence[Span], is_cut: bool) -> int:
    """The sample from which another window must go on, or else 0.

    A start time with no text is Whisper's sign that it has left the rest.
    """
    is_left = is_cut or (spans and spans[-1].end is None and not spans[-1].tokens)
    return max((span.end or 0 for span in spans), default=0) if is_left else 0


def segments_of(
    spans: Iterable[Span], piece: Piece, vocabulary: Vocabulary, attend: Attend | None = None
) -> list[dict[str, Any]]:
    """In seconds of the recording. With `attend`, each has its `words`, and their times."""
    kept = _within(spans, piece)
    texts = vocabulary.tokenizer.decode([span.tokens for span in kept])
    spoken = [(span, text.strip()) for span, text in zip(kept, texts, strict=True) if text.strip()]
    segments = [
        {
            **_times(span.start, span.end or 0, piece),
            "text": text,
            "confidence": round(math.exp(fmean(span.log_probabilities)), 3),
        }
        for span, text in spoken
    ]
    if attend and segments:
        written = [(span.tokens, span.log_probabilities) for span, _ in spoken]
        found = timed_words(written, piece, vocabulary, attend)
        for segment, words in zip(segments, found, strict=True):
            segment |= {"start": words[0]["start"], "end": words[-1]["end"], "words": words}
    return segments


def _within(spans: Iterable[Span], piece: Piece) -> list[Span]:
    """A time in the silence that pads a window loses no text."""
    kept: list[Span] = []
    for start, end, tokens, scores in spans:
        start = min(max(start, kept[-1].end or 0 if kept else 0), piece.samples)
        end = piece.samples if end is None else min(end, piece.samples)
        if end <= start and kept:
            last = kept.pop()
            start, end = last.start, last.end
            tokens, scores = last.tokens + tokens, last.log_probabilities + scores
        elif end <= start:
            start, end = 0, piece.samples
        kept += [Span(start, end, tokens, scores)] * bool(tokens)
    return kept


def _times(start: int, end: int, piece: Piece) -> dict[str, float]:
    """Whisper often begins a segment where the last one ended. This one begins with its speech."""
    inside = [r for r in piece.regions if min(r.end, end) - max(r.start, start) > _SLIVER]
    if inside:
        first = next((region for region in inside if region.is_sure), inside[0])
        start, end = max(start, first.start), min(end, inside[-1].end)
    edges = {"start": start, "end": end}
    return {name: round((piece.start + at) / SAMPLE_RATE, 3) for name, at in edges.items()}


def transcript_of(segments: list[dict[str, Any]], language: str | None) -> dict[str, Any]:
    text = ""
    for segment in segments:
        is_spaced = text and not UNSPACED.search(text[-1] + segment["text"][0])
        text += " " * bool(is_spaced) + segment["text"]
    weights = [len(segment["text"]) for segment in segments]
    confidence = fmean([s["confidence"] for s in segments], weights) if segments else None
    confidence = confidence and round(confidence, 3)
    return {"text": text, "language": language, "confidence": confidence, "segments": segments}


def joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A recording's transcript, from those of its stretches."""
    spoken: Counter[str | None] = Counter()
    for part in parts:
        spoken[part["language"]] += len(part["text"])
    segments = [segment for part in parts for segment in part["segments"]]
    warnings = [*dict.fromkeys(part["warning"] for part in parts if part.get("warning"))]
    if len(found := sorted(str(language) for language in +spoken)) > 1:
        warnings.append(
            f"Its parts were taken for {' and '.join(found)}. To name one, set data.language."
        )
    warning = " ".join(warnings) or ("" if segments else NO_SPEECH_FOUND)
    transcript = transcript_of(segments, spoken.most_common(1)[0][0])
    return transcript | ({"warning": warning} if warning else {})
