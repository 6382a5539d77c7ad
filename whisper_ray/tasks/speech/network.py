"""The torch side of Whisper. The model stays stock; only the way that it is called differs."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoTokenizer,
    WhisperFeatureExtractor,
    WhisperProcessor,
)
from transformers import WhisperForConditionalGeneration as Whisper
from transformers.modeling_outputs import BaseModelOutput

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import Config
from whisper_ray.hub import ModelFiles
from whisper_ray.mel import HOP_SAMPLES
from whisper_ray.task import Batch
from whisper_ray.tasks.loss import ChunkedLoss, summed_loss
from whisper_ray.tasks.pretrained import load_pretrained, save_without_weights
from whisper_ray.tasks.speech.greedy import decode_greedily, is_greedy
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
    config: Config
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
        if (dropout := self.config.train.dropout) is not None:
            _set_dropout(model, dropout)
        generation = model.generation_config
        # Stated even when it is 1, or `pipeline` would use five.
        generation.num_beams = self.config.eval.beams or generation.num_beams or 1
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
        if not is_greedy(model.generation_config):
            tokens = self._generate(model, features, inputs["prompts"], return_timestamps=False)
            return self._texts(tokens.tolist()), loss
        prompts = nn.functional.pad(inputs["prompts"], (1, 0), value=self.vocabulary.start)
        prompts = nn.functional.pad(prompts, (0, 1), value=self.vocabulary.no_timestamps)
        limit = self.config.eval.max_tokens
        return self._texts(decode_greedily(model, heard, prompts, self.vocabulary.end, limit)), loss

    def infer(self, model: Whisper, batch: Batch) -> list[dict[str, Any]]:
        inputs = batch.inputs
        seconds = (inputs["samples"] / SAMPLE_RATE).tolist()
        if _is_long(model, batch) or self.config.predict.timestamps is True:
            features = inputs["input_features"].to(model.dtype)
            _detect_languages(model, inputs["prompts"], input_features=features)
            frames = torch.arange(features.shape[-1], device=features.device)
            heard = frames * HOP_SAMPLES < inputs["samples"][:, None]
            found = self._generate(
                model,
                features,
                inputs["prompts"],
                attention_mask=heard.long(),
                return_timestamps=True,
                return_segments=True,
            )["segments"]
            spans = [
                [(float(s["start"]), float(s["end"]), s["tokens"].tolist()) for s in row]
                for row in found
            ]
            texts = self._texts(
                [[token for *_, tokens in row for token in tokens] for row in spans]
            )
            parts = [
                [(start, end, self._texts([tokens])[0]) for start, end, tokens in row]
                for row in spans
            ]
        else:
            texts = self.predict(model, batch)[0]
            parts = [[(0.0, end, text)] for text, end in zip(texts, seconds, strict=True)]
        languages = self._languages(inputs["prompts"]) or ["en"] * len(texts)
        return [
            {"text": text, "language": language, "segments": _segments(row, end)}
            for text, language, row, end in zip(texts, languages, parts, seconds, strict=True)
        ]

    def _languages(self, prompts: Tensor) -> list[str] | None:
        code_of = {token: code for code, token in self.vocabulary.languages.items()}
        return [code_of[prompt[0]] for prompt in prompts.tolist()] if code_of else None

    def _generate(self, model: Whisper, features: Tensor, prompts: Tensor, **options: Any) -> Any:
        if languages := self._languages(prompts):
            translates = int(prompts[0, 1]) == self.vocabulary.translate
            options |= {"language": languages, "task": "translate" if translates else "transcribe"}
        if most := self.config.eval.max_tokens:
            options["max_length"] = most
        return model.generate(features, **options)

    def _texts(self, sequences: list[list[int]]) -> list[str]:
        words = [[token for token in row if token < self.vocabulary.end] for row in sequences]
        return [text.strip() for text in self.vocabulary.tokenizer.decode(words)]

    def save(self, model: Whisper, folder: Path) -> None:
        tokenizer = AutoTokenizer.from_pretrained(self.files.folder())
        if self.vocabulary.languages:
            tokenizer.set_prefix_tokens(language=self.language, task=self._task)
        extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        save_without_weights(model, folder)
        WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
        extractor.save_pretrained(folder)  # other runtimes read preprocessor_config.json
        if (spellings := self.files.folder() / SPELLINGS).is_file():
            shutil.copyfile(spellings, folder / SPELLINGS)
