"""The torch side of Whisper: loading it, using it and saving it."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import (
    AutoTokenizer,
    DynamicCache,
    EncoderDecoderCache,
    WhisperFeatureExtractor,
    WhisperProcessor,
)
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.loss import summed_loss
from whisper_ray.tasks.pretrained import load_pretrained, save_without_weights
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.speech.decoding.encoding import cross_attention_cache
from whisper_ray.tasks.speech.decoding.generation import Generator, lift_limit
from whisper_ray.tasks.speech.decoding.inputs import is_of_a_recording
from whisper_ray.tasks.speech.decoding.transcriber import Transcriber
from whisper_ray.tasks.speech.objective import WhisperObjective, read_labels
from whisper_ray.tasks.speech.skills.projection import project_gradients
from whisper_ray.tasks.speech.vocabulary import SPELLINGS, Vocabulary


def _set_dropout(model: Whisper, rate: float) -> None:
    """Sets the config's `dropout`. Zero also turns off attention's and the activations'."""
    for module in model.modules():
        is_attention = hasattr(module, "q_proj")
        if hasattr(module, "dropout") and (rate == 0 or not is_attention):
            module.dropout = rate
        if hasattr(module, "activation_dropout") and rate == 0:
            module.activation_dropout = rate


@dataclass(frozen=True)
class WhisperNetwork:
    files: ModelFiles
    spec: TaskSpec
    vocabulary: Vocabulary
    language: str | None
    translates: bool
    prompt: Sequence[int]
    ceilings: Sequence[float] = ()
    directions: Mapping[str, Tensor] = field(default_factory=dict)
    """Those that gradients are kept out of, by layer."""

    @property
    def _task(self) -> str:
        return "translate" if self.translates else "transcribe"

    def load(self, folder: Path) -> Whisper:
        # `read_labels` passes no causal mask, which only this kind of attention does without.
        model = load_pretrained(Whisper, folder, attn_implementation="sdpa")
        model.model.encoder.embed_positions.requires_grad_(False)  # sinusoids; loading thaws them
        if (dropout := self.spec.network.dropout) is not None:
            _set_dropout(model, dropout)
        generation = model.generation_config
        # Stated even when it is 1, or `pipeline` would use five.
        generation.num_beams = self.spec.network.beams or generation.num_beams or 1
        lift_limit(model)
        if self.vocabulary.languages:
            generation.forced_decoder_ids = model.config.forced_decoder_ids = None
            generation.language, generation.task = self.language, self._task
        return model

    def objective(self, model: Whisper) -> nn.Module:
        project_gradients(model, self.directions)
        return WhisperObjective(model, self.ceilings)

    def predict(self, model: Whisper, batch: Batch) -> tuple[list[Any], float]:
        rows, loss = self._transcribe(model, batch, timed=False)
        batch.details.update(enumerate(rows))
        return [row["text"] for row in rows], loss

    def infer(self, model: Whisper, batch: Batch) -> list[dict[str, Any]]:
        return self._transcribe(model, batch, self.spec.network.timestamps)[0]

    def transcriber(self, model: Whisper, least_beams: int = 1) -> Transcriber:
        decode, limit = self.spec.decode, self.spec.network.max_tokens
        own = model.generation_config.num_beams or 1
        generator = Generator(
            model, self.vocabulary, limit, decode.retries, self.prompt, decode.vad, own
        )
        wider = replace(generator, beams=least_beams, stops_early=True)
        # Through `generate`, more beams would take as many times the memory.
        if least_beams > own and not (self.spec.network.beams or wider.needs_generate):
            generator = wider
        return Transcriber(generator, decode.vad, self.spec.network.words)

    def _transcribe(
        self, model: Whisper, batch: Batch, timed: bool
    ) -> tuple[list[dict[str, Any]], float]:
        if is_of_a_recording(inputs := batch.inputs):
            transcriber = self.transcriber(model, self.spec.decode.beams)
            return [transcriber.recording(batch, packs=True)], 0.0
        transcriber = self.transcriber(model)
        heard, loss, crossed = transcriber.generator.encode(inputs["input_features"]), 0.0, None
        if batch.tokens:
            crossed = cross_attention_cache(model, heard)
            cache = EncoderDecoderCache(DynamicCache(), crossed)
            hidden = read_labels(model, inputs["decoder_input_ids"], heard, cache=cache)
            head = model.proj_out.weight
            loss = summed_loss(hidden, head, inputs["scored"], inputs["labels"]).item()
        return transcriber.clips(batch, heard, timed, crossed), loss

    def save_without_weights(self, model: Whisper, folder: Path) -> None:
        tokenizer = AutoTokenizer.from_pretrained(self.files.folder())
        if self.vocabulary.languages:
            tokenizer.set_prefix_tokens(language=self.language, task=self._task)
        extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        save_without_weights(model, folder)
        WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
        extractor.save_pretrained(folder)  # other runtimes read preprocessor_config.json
        if (spellings := self.files.folder() / SPELLINGS).is_file():
            shutil.copyfile(spellings, folder / SPELLINGS)
