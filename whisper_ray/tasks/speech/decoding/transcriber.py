"""Transcribes a batch: it passes over what is not speech, and goes on where a window broke off."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.decoding.attention import attention_to
from whisper_ray.tasks.speech.decoding.generation import FULL, NO_SPEECH, Answer, Generator, Windows
from whisper_ray.tasks.speech.decoding.inputs import pieces_in
from whisper_ray.tasks.speech.decoding.packing import packs_of
from whisper_ray.tasks.speech.decoding.pieces import Piece
from whisper_ray.tasks.speech.decoding.segments import (
    broke_off_at,
    segments_of,
    spans_in,
    transcript_of,
)
from whisper_ray.tasks.speech.vocabulary import UNKNOWN_LANGUAGE

_LATEST_START = SAMPLE_RATE  # after the first speech, or the model could skip a sentence
_LEAST_PROGRESS = SAMPLE_RATE // 2
_MOST_TOKENS_A_SECOND = 60  # quick speech, in a script that takes three tokens a letter
_MOST_SEARCHED_ON_A_CPU = 4  # windows. Their beams keep it busy, and more would only raise the peak
_RAN_ON = "The model wrote more than the clip can hold, until its decoder was full."


class Text(NamedTuple):
    segments: list[dict[str, Any]]
    warning: str | None = None

    @property
    def length(self) -> int:
        return sum(len(segment["text"]) for segment in self.segments)


@dataclass(frozen=True)
class Transcriber:
    generator: Generator
    skips_silence: bool
    times_words: bool = False

    def clips(
        self, batch: Batch, heard: Tensor, timed: bool, crossed: Cache | None = None
    ) -> list[dict[str, Any]]:
        features, prefixes = batch.inputs["input_features"], batch.inputs["prefixes"]
        if (unknown := (prefixes == UNKNOWN_LANGUAGE).any(dim=1)).any():
            prefixes[unknown, 0] = self.generator.detect_language(heard[unknown])
        texts = self.transcribe(
            features, Windows(heard, prefixes), pieces_in(batch.inputs), timed, crossed
        )
        return [self._row(batch, row, [text]) for row, text in enumerate(texts)]

    def recording(self, batch: Batch, packs: bool) -> dict[str, Any]:
        features, prefix = batch.inputs["input_features"], batch.inputs["prefixes"]
        pieces, at_once = pieces_in(batch.inputs), batch.rows_at_once
        if features.is_cpu and self.generator.beams > 1:
            at_once = min(at_once, _MOST_SEARCHED_ON_A_CPU)
        if pieces and (prefix == UNKNOWN_LANGUAGE).any():
            fullest = int(batch.inputs["speech"].sum(1).argmax())
            prefix[:, 0] = self.generator.detect_language(
                self.generator.encode(features[fullest, None])
            )
        texts: dict[int, Text] = {}
        shared = packs_of(pieces, features.shape[2] * HOP_SAMPLES) if packs else []
        windows = ((pack.features(features), pack.whole) for pack in shared)
        for pack, text in zip(shared, self._in_turn(windows, prefix, at_once), strict=True):
            if not text.warning:
                texts |= {row: Text(own) for row, own in pack.share_out(text.segments).items()}
        alone = [row for row in range(len(pieces)) if row not in texts]
        windows = ((features[row], pieces[row]) for row in alone)
        texts |= zip(alone, self._in_turn(windows, prefix, at_once), strict=True)
        return self._row(batch, 0, [texts[row] for row in range(len(pieces))])

    def _in_turn(
        self, windows: Iterator[tuple[Tensor, Piece]], prefix: Tensor, at_once: int
    ) -> Iterator[Text]:
        while some := list(islice(windows, at_once)):
            features = torch.stack([features for features, _ in some])
            heard = Windows(self.generator.encode(features), prefix.expand(len(some), -1))
            yield from self.transcribe(features, heard, [piece for _, piece in some], timed=True)

    def _row(self, batch: Batch, row: int, texts: list[Text]) -> dict[str, Any]:
        for warning in dict.fromkeys(text.warning for text in texts if text.warning):
            batch.warn(row, warning)
        language = self.generator.vocabulary.language_in(batch.inputs["prefixes"][row].tolist())
        return transcript_of([segment for text in texts for segment in text.segments], language)

    def transcribe(
        self,
        features: Tensor,
        windows: Windows,
        pieces: list[Piece],
        timed: bool,
        crossed: Cache | None = None,
    ) -> list[Text]:
        texts = [Text([])] * len(pieces)
        if not (spoken := [at for at, piece in enumerate(pieces) if piece.regions]):
            return texts
        firsts = (pieces[at].regions[0].start + _LATEST_START for at in spoken)
        limits = list(map(self.generator.vocabulary.timestamp, firsts)) if timed else None
        windows = windows._replace(latest_first=None).only(spoken)._replace(latest_first=limits)
        if crossed is not None and len(spoken) < len(pieces):
            crossed.batch_select_indices(windows.prefixes.new_tensor(spoken))
        answers = self.generator.write(windows, crossed)
        for row, (at, answer) in enumerate(zip(spoken, answers, strict=True)):
            if not self._is_silence(answer, pieces[at]):
                texts[at] = self._read(answer, features[at, None], windows.only([row]), pieces[at])
        return texts

    def _is_silence(self, answer: Answer, piece: Piece) -> bool:
        """The model's word alone is not enough: it takes some quiet speech for none."""
        is_doubted = answer.is_unsure or not piece.is_sure
        return self.skips_silence and answer.no_speech > NO_SPEECH and is_doubted

    def _read(self, answer: Answer, features: Tensor, window: Windows, piece: Piece) -> Text:
        vocabulary, timed = self.generator.vocabulary, window.latest_first is not None
        vocabulary = vocabulary.with_timestamps() if timed else vocabulary
        spans = spans_in(answer.tokens, answer.log_probabilities, vocabulary, timed)
        before = [vocabulary.start, *window.prefixes[0].tolist(), vocabulary.no_timestamps]
        attend = partial(attention_to, self.generator.model, window.heard, before)
        read = partial(
            segments_of,
            piece=piece,
            vocabulary=vocabulary,
            attend=attend if self.times_words else None,
        )
        is_full = answer.warning == FULL
        if is_full and len(answer.tokens) > _MOST_TOKENS_A_SECOND * piece.samples / SAMPLE_RATE:
            return Text(read(spans), _RAN_ON)
        if is_full and not timed:  # with timestamps, it can go on from its last whole segment
            (again,) = self.transcribe(features, window, [piece], timed=True)
            return max(Text(read(spans), FULL), again, key=lambda each: each.length)
        reached = broke_off_at(spans, is_cut=is_full)
        if not _LEAST_PROGRESS <= reached < piece.samples - _LEAST_PROGRESS:
            return Text(read(spans), answer.warning)
        whole = (span for span in spans if span.end is not None)
        rest = self._after(reached, features, window, piece)
        return Text(read(whole) + rest.segments, rest.warning)

    def _after(self, sample: int, features: Tensor, window: Windows, piece: Piece) -> Text:
        frames = sample // HOP_SAMPLES
        rest = features.roll(-frames, -1)
        rest[..., -frames:] = features.min()  # silence
        window = window._replace(heard=self.generator.encode(rest))
        return self.transcribe(rest, window, [piece.between(sample, piece.samples)], True)[0]
