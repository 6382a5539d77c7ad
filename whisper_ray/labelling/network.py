"""The torch side of listening."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.labelling.agreement import mark_disagreements
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.decoding.inputs import is_of_a_recording, pieces_in
from whisper_ray.tasks.speech.decoding.pieces import Piece
from whisper_ray.tasks.speech.decoding.transcriber import Transcriber
from whisper_ray.tasks.speech.network import WhisperNetwork
from whisper_ray.tasks.speech.objective import read_labels

_SILENCE = -1.5  # the log-mel of no sound
_FASTER, _LOWER = 1.08, 1.04


class ListeningNetwork(WhisperNetwork):
    def infer(self, model: Whisper, batch: Batch) -> list[dict[str, Any]]:
        """Adds the regions of `speech`, and for a clip that has a transcript, its `fit`."""
        transcriber, pieces = self.transcriber(model), pieces_in(batch.inputs)
        rows, heard = _hear(transcriber, batch)
        if batch.inputs["hears_twice"].any():
            features = _faster_and_lower(batch.inputs["input_features"])
            altered = replace(
                batch, inputs=batch.inputs | {"input_features": features}, warnings={}
            )
            others, _ = _hear(replace(transcriber, times_words=False), altered)
            for row, other in zip(rows, others, strict=True):
                words = [word for segment in row["segments"] for word in segment["words"]]
                mark_disagreements(words, other["text"], row["language"])
        if heard is None:
            return [rows[0] | {"speech": [region for p in pieces for region in _regions(p)]}]
        if batch.tokens:
            silence = torch.full_like(batch.inputs["input_features"][:1], _SILENCE)
            fits = self._fits(model, batch, heard, transcriber.generator.encode(silence))
            rows = [row | {"fit": fit} for row, fit in zip(rows, fits, strict=True)]
        return [row | {"speech": _regions(piece)} for row, piece in zip(rows, pieces, strict=True)]

    def _fits(
        self, model: Whisper, batch: Batch, heard: Tensor, silence: Tensor
    ) -> Iterator[dict[str, float] | None]:
        """How much the sound adds to each token's log-probability, and that of ending there."""
        read, labels = batch.inputs["decoder_input_ids"], batch.inputs["labels"]
        owners, prefix = (
            batch.inputs["scored"] // read.shape[1],
            batch.inputs["prefixes"].shape[1] + 1,
        )
        for row in range(len(read)):
            if not len(own := labels[owners == row]):
                yield None
                continue
            both = torch.cat([heard[row, None], silence])
            hidden = read_labels(model, read[row, : len(own)].expand(2, -1), both)[:, prefix:]
            scores = model.proj_out(hidden).float().log_softmax(2)
            with_sound, without = scores[:, range(len(own) - prefix), own[prefix:]]
            gain = (with_sound - without)[:-1].mean()
            yield {"gain": gain.item(), "ending": with_sound[-1].item()}


def _hear(transcriber: Transcriber, batch: Batch) -> tuple[list[dict[str, Any]], Tensor | None]:
    """Each row, and for clips the encoder's output."""
    if is_of_a_recording(batch.inputs):
        return [transcriber.recording(batch)], None
    heard = transcriber.generator.encode(batch.inputs["input_features"])
    return transcriber.clips(batch, heard, timed=False), heard


def _faster_and_lower(features: Tensor) -> Tensor:
    """As another speaker might have said it."""
    if not len(features):
        return features
    _, bins, frames = features.shape
    size = (round(bins / _LOWER), round(frames / _FASTER))
    smaller = nn.functional.interpolate(features[:, None], size, mode="bilinear")[:, 0]
    altered = features.amin((1, 2), keepdim=True).expand_as(features).clone()
    altered[:, : size[0], : size[1]] = smaller
    return altered


def _regions(piece: Piece) -> list[tuple[float, float, bool]]:
    return [
        ((piece.start + start) / SAMPLE_RATE, (piece.start + end) / SAMPLE_RATE, is_sure)
        for start, end, is_sure in piece.regions
    ]
