"""The torch side of listening."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.labelling.rehearing import regions_of, reheard
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.limits import LOOPED
from whisper_ray.tasks.speech.decoding.inputs import is_of_a_recording, pieces_in
from whisper_ray.tasks.speech.network import WhisperNetwork
from whisper_ray.tasks.speech.objective import read_labels

_SILENCE = -1.5  # the log-mel of no sound
_LONGEST_LOOP = 48  # tokens


class ListeningNetwork(WhisperNetwork):
    def load(self, folder: Path) -> Whisper:
        (model := super().load(folder)).generation_config.max_loop_length = _LONGEST_LOOP
        return model

    def infer(self, model: Whisper, batch: Batch) -> list[dict[str, Any]]:
        """Adds the regions of `speech`, and for a clip that has a transcript, its `fit`."""
        transcriber, pieces = self.transcriber(model), pieces_in(batch.inputs)
        if is_of_a_recording(batch.inputs):
            row = transcriber.recording(batch, packs=False)  # a word's time rests on its piece
            row = reheard(transcriber, batch, row) if transcriber.times_words else row
            batch.warnings.update({0: batch.warnings.get(0, "").replace(LOOPED, "").strip()})
            return [row | {"speech": [region for piece in pieces for region in regions_of(piece)]}]
        features, encode = batch.inputs["input_features"], transcriber.generator.encode
        rows = transcriber.clips(batch, heard := encode(features), timed=False)
        if batch.tokens:
            fits = self._fits(model, batch, heard, encode(torch.full_like(features[:1], _SILENCE)))
            rows = [row | {"fit": fit} for row, fit in zip(rows, fits, strict=True)]
        return [row | {"speech": regions_of(p)} for row, p in zip(rows, pieces, strict=True)]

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
