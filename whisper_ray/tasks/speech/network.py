"""The torch side of Whisper. The model stays stock; only the way that it is called differs."""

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

from whisper_ray.config import Config
from whisper_ray.hub import ModelFiles
from whisper_ray.task import Batch
from whisper_ray.tasks.loss import ChunkedLoss, summed_loss
from whisper_ray.tasks.pretrained import load_pretrained, save_without_weights
from whisper_ray.tasks.speech.greedy import decode_greedily, is_greedy
from whisper_ray.tasks.speech.vocabulary import UNKNOWN_LANGUAGE, Vocabulary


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
        features = inputs["input_features"].to(model.dtype)
        if (inputs["prompts"] == UNKNOWN_LANGUAGE).any():
            inputs["prompts"][:, 0] = model.detect_language(features)
        if features.shape[-1] > 2 * model.config.max_source_positions:
            return self._generate(model, features, inputs["prompts"], timestamps=True), 0.0
        # One clip at a time is faster on a CPU, whose cache then holds the activations.
        parts = features.split(1 if features.is_cpu else len(features))
        heard = torch.cat([model.model.encoder(part).last_hidden_state for part in parts])
        loss = 0.0
        if batch.tokens:
            hidden = _decode(model, inputs["decoder_input_ids"], heard)
            loss = summed_loss(
                hidden, model.proj_out.weight, inputs["scored"], inputs["labels"]
            ).item()
        if not is_greedy(model.generation_config):
            return self._generate(model, features, inputs["prompts"], timestamps=False), loss
        prompts = nn.functional.pad(inputs["prompts"], (1, 0), value=self.vocabulary.start)
        prompts = nn.functional.pad(prompts, (0, 1), value=self.vocabulary.no_timestamps)
        limit = self.config.eval.max_tokens
        return self._texts(decode_greedily(model, heard, prompts, self.vocabulary.end, limit)), loss

    def _generate(
        self, model: Whisper, features: Tensor, prompts: Tensor, timestamps: bool
    ) -> list[str]:
        code_of = {token: code for code, token in self.vocabulary.languages.items()}
        languages = [code_of[prompt[0]] for prompt in prompts.tolist()] if code_of else None
        limit = {"max_length": most} if (most := self.config.eval.max_tokens) else {}
        translates = bool(code_of) and int(prompts[0, 1]) == self.vocabulary.translate
        task = ("translate" if translates else "transcribe") if code_of else None
        tokens = model.generate(
            features, language=languages, task=task, return_timestamps=timestamps, **limit
        )
        return self._texts(tokens.tolist())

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
