"""The torch side of Whisper. The model stays stock; only the way that it is called differs."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperProcessor
from transformers import WhisperForConditionalGeneration as Whisper
from transformers.modeling_outputs import BaseModelOutput

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.loss import ChunkedLoss, summed_loss
from whisper_ray.tasks.pretrained import load_pretrained, save_without_weights
from whisper_ray.tasks.specs import NetworkSpec
from whisper_ray.tasks.speech.generation import Answer, Generator, lift_limit
from whisper_ray.tasks.speech.vocabulary import SPELLINGS, UNKNOWN_LANGUAGE, Vocabulary


class WhisperObjective(nn.Module):
    def __init__(self, model: Whisper) -> None:
        super().__init__()
        self.model = model
        self.loss = ChunkedLoss(model.proj_out)

    def forward(
        self,
        input_features: Tensor,
        decoder_input_ids: Tensor,
        scored: Tensor,
        labels: Tensor,
        audible: Tensor | None = None,
    ) -> Tensor:
        """`audible` marks each row's own positions, where rows differ in length."""
        mask = None if audible is None else audible[:, None, None, :]
        heard = _encode(self.model, input_features, mask)
        return self.loss(_decode(self.model, decoder_input_ids, heard, mask), scored, labels)


def _encode(model: Whisper, features: Tensor, mask: Tensor | None) -> Tensor:
    """The stock encoder, for any even number of frames, and without LayerDrop."""
    encoder = model.model.encoder
    hidden = nn.functional.gelu(encoder.conv1(features.to(encoder.conv1.weight.dtype)))
    hidden = nn.functional.gelu(encoder.conv2(hidden)).transpose(1, 2)
    positions = encoder.embed_positions(torch.arange(hidden.shape[1], device=hidden.device))
    hidden = (hidden + positions).contiguous()
    hidden = nn.functional.dropout(hidden, encoder.dropout, encoder.training)
    for layer in encoder.layers:
        hidden = layer(hidden, mask)
    return encoder.layer_norm(hidden)


def _decode(model: Whisper, tokens: Tensor, heard: Tensor, mask: Tensor | None = None) -> Tensor:
    """The stock decoder, with a mask over what it hears, and without LayerDrop.

    Its own padding is on the right, where causal attention never sees it.
    """
    decoder = model.model.decoder
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens)
    hidden = nn.functional.dropout(hidden, decoder.dropout, decoder.training)
    for layer in decoder.layers:
        hidden = layer(hidden, None, heard, encoder_attention_mask=mask, use_cache=False)
    return decoder.layer_norm(hidden)


def _is_long(model: Whisper, batch: Batch) -> bool:
    return bool(batch.inputs["input_features"].shape[-1] > 2 * model.config.max_source_positions)


def _detect_languages(model: Whisper, prompts: Tensor, **sound: Any) -> None:
    """In place, for the rows that name none."""
    if (unknown := (prompts == UNKNOWN_LANGUAGE).any(dim=1)).any():
        prompts[unknown, 0] = model.detect_language(**sound)[unknown]


def _segments(parts: list[tuple[float, float, str]], seconds: float) -> list[dict[str, Any]]:
    """The model can name a time in the silence that pads its last window."""
    segments: list[dict[str, Any]] = []
    for start, end, text in parts:
        start = min(max(start, segments[-1]["end"] if segments else 0), seconds)
        end = seconds if end <= start and not segments else min(end, seconds)
        if text and end > start:
            segments.append({"start": round(start, 3), "end": round(end, 3), "text": text})
        elif text and segments:
            segments[-1]["text"] += f" {text}"
    return segments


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
    spec: NetworkSpec
    vocabulary: Vocabulary
    language: str | None
    translates: bool = False

    @property
    def _task(self) -> str:
        return "translate" if self.translates else "transcribe"

    def load(self, folder: Path) -> Whisper:
        # `_decode` passes no causal mask, which only this kind of attention does without.
        model = load_pretrained(Whisper, folder, attn_implementation="sdpa")
        model.model.encoder.embed_positions.requires_grad_(False)  # sinusoids; loading thaws them
        if (dropout := self.spec.dropout) is not None:
            _set_dropout(model, dropout)
        generation = model.generation_config
        # Stated even when it is 1, or `pipeline` would use five.
        generation.num_beams = self.spec.beams or generation.num_beams or 1
        lift_limit(model)
        if self.vocabulary.languages:
            generation.forced_decoder_ids = model.config.forced_decoder_ids = None
            generation.language, generation.task = self.language, self._task
        return model

    def objective(self, model: Whisper) -> nn.Module:
        return WhisperObjective(model)

    def predict(self, model: Whisper, batch: Batch) -> tuple[list[Any], float]:
        inputs = batch.inputs
        if _is_long(model, batch):
            return [row["text"] for row in self.infer(model, batch)], 0.0
        features = inputs["input_features"].to(model.dtype)
        # One clip at a time is faster on a CPU, whose cache then holds the activations.
        parts = features.split(1 if features.is_cpu else len(features))
        heard = torch.cat([model.model.encoder(part).last_hidden_state for part in parts])
        _detect_languages(model, inputs["prompts"], encoder_outputs=BaseModelOutput(heard))
        loss = 0.0
        if batch.tokens:
            hidden = _decode(model, inputs["decoder_input_ids"], heard)
            loss = summed_loss(
                hidden, model.proj_out.weight, inputs["scored"], inputs["labels"]
            ).item()
        answers = self._generator(model).plain(
            features, heard, inputs["prompts"], inputs["samples"]
        )
        return self._texts(answers, batch), loss

    def infer(self, model: Whisper, batch: Batch) -> list[dict[str, Any]]:
        inputs = batch.inputs
        seconds = (inputs["samples"] / SAMPLE_RATE).tolist()
        if _is_long(model, batch) or self.spec.timestamps:
            features = inputs["input_features"].to(model.dtype)
            _detect_languages(model, inputs["prompts"], input_features=features)
            frames = torch.arange(features.shape[-1], device=features.device)
            audible = frames * HOP_SAMPLES < inputs["samples"][:, None]
            answers = self._generator(model).timed(features, inputs["prompts"], audible.long())
            texts = self._texts(answers, batch)
            parts = [
                [(start, end, self._text(tokens)) for start, end, tokens in answer.parts]
                for answer in answers
            ]
        else:
            texts = self.predict(model, batch)[0]
            parts = [[(0.0, end, text)] for text, end in zip(texts, seconds, strict=True)]
        languages = self.vocabulary.languages_of(inputs["prompts"].tolist()) or ["en"] * len(texts)
        return [
            {"text": text, "language": language, "segments": _segments(row, end)}
            for text, language, row, end in zip(texts, languages, parts, seconds, strict=True)
        ]

    def _generator(self, model: Whisper) -> Generator:
        return Generator(model, self.vocabulary, self.spec.max_tokens)

    def _texts(self, answers: list[Answer], batch: Batch) -> list[str]:
        for at, answer in enumerate(answers):
            if answer.warning:
                batch.warn(at, answer.warning)
        return [self._text(answer.tokens) for answer in answers]

    def _text(self, tokens: list[int]) -> str:
        return self.vocabulary.tokenizer.decode([tokens])[0].strip()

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
