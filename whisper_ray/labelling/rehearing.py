"""Hears a window again, a few seconds at a time, if the model looped or passed over speech in it.

In a language that it hardly knows, Whisper fails in long windows far more often than in short ones.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.labelling.utterances import Utterance, usual_pace, utterances_in
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.decoding.generation import Windows
from whisper_ray.tasks.speech.decoding.inputs import pieces_in
from whisper_ray.tasks.speech.decoding.pieces import Piece
from whisper_ray.tasks.speech.decoding.segments import transcript_of
from whisper_ray.tasks.speech.decoding.transcriber import Transcriber

Segments = list[dict[str, Any]]

_PAUSE, _LONGEST, _MARGIN = 0.6, 10.0, 0.25  # seconds: that ends a part, of one, and around one
_WORTH_IT = 0.8  # seconds of misheard speech in a window
_ECHO_LETTERS = 10


def regions_of(piece: Piece) -> list[tuple[float, float, bool]]:
    """In seconds of the recording."""
    return [
        ((piece.start + start) / SAMPLE_RATE, (piece.start + end) / SAMPLE_RATE, is_sure)
        for start, end, is_sure in piece.regions
    ]


def reheard(transcriber: Transcriber, batch: Batch, row: dict[str, Any]) -> dict[str, Any]:
    """`row` is what the transcriber made of this batch, which is one recording's."""
    pieces, language = pieces_in(batch.inputs), row["language"]
    segments = [[s for s in row["segments"] if _is_in(piece, s)] for piece in pieces]
    heard = list(map(_utterances, pieces, segments))
    pace = usual_pace(list(chain(*heard)), language)

    def misheard(utterances: Sequence[Utterance]) -> float:
        """Its seconds. A model that loses its place also writes what it has just written."""
        seconds, said = 0.0, ""
        for utterance in utterances:
            letters = utterance.letters(language)
            is_echo = len(letters) >= _ECHO_LETTERS and letters[:_ECHO_LETTERS] in said
            seconds += utterance.seconds * bool(is_echo or utterance.fault(pace, language))
            said += letters
        return seconds

    failed = [at for at, utterances in enumerate(heard) if misheard(utterances) >= _WORTH_IT]
    parts = [(at, part) for at in failed for part in _parts(pieces[at], heard[at])]
    again: dict[int, Segments] = {at: [] for at in failed}
    for first in range(0, len(parts), batch.rows_at_once):
        some = parts[first : first + batch.rows_at_once]
        features = torch.stack(
            [_alone(batch.inputs["input_features"][at], pieces[at], part) for at, part in some]
        )
        prefixes = batch.inputs["prefixes"].expand(len(some), -1)
        windows = Windows(transcriber.generator.encode(features), prefixes)
        texts = transcriber.transcribe(features, windows, [part for _, part in some], timed=False)
        for (at, _), text in zip(some, texts, strict=True):
            again[at] += text.segments
    for at, found in again.items():
        if misheard(_utterances(pieces[at], found)) < misheard(heard[at]):
            segments[at] = found
    return transcript_of(list(chain(*segments)), language)


def _is_in(piece: Piece, segment: dict[str, Any]) -> bool:
    middle = (segment["start"] + segment["end"]) / 2 * SAMPLE_RATE
    return bool(piece.start < middle <= piece.start + piece.samples)


def _utterances(piece: Piece, segments: Segments) -> list[Utterance]:
    words = (word for segment in segments for word in segment["words"])
    return utterances_in(regions_of(piece), words, longest=piece.samples / SAMPLE_RATE)


def _parts(piece: Piece, utterances: Sequence[Utterance]) -> Iterator[Piece]:
    spans: list[tuple[float, float]] = []
    for utterance in utterances:
        start, end = spans[-1] if spans else (0, -_PAUSE)
        is_joined = utterance.start - end < _PAUSE and utterance.end - start <= _LONGEST
        spans.append((spans.pop()[0] if spans and is_joined else utterance.start, utterance.end))
    for at, (start, end) in enumerate(spans):
        before = (start + spans[at - 1][1]) / 2 if at else 0
        after = (end + spans[at + 1][0]) / 2 if spans[at + 1 :] else end + _MARGIN
        edges = (max(start - _MARGIN, before), min(end + _MARGIN, after))
        first, last = (round(edge * SAMPLE_RATE) - piece.start for edge in edges)
        yield piece.between(max(first, 0), min(last, piece.samples))


def _alone(features: Tensor, piece: Piece, part: Piece) -> Tensor:
    """The part's own frames, and then silence."""
    first, count = (part.start - piece.start) // HOP_SAMPLES, part.samples // HOP_SAMPLES
    alone = torch.full_like(features, features.min().item())
    alone[:, :count] = features[:, first : first + count]
    return alone
