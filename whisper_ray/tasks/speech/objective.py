"""Whisper's training loss. The model stays stock; only the way that it is called differs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.loss import ChunkedLoss


class FirstToken(NamedTuple):
    """Of each window."""

    speech: Tensor
    """The log-probability that there is any."""
    language: Tensor
    """That of the right language, if there is."""
    lead: Tensor
    """Its logit, less the mean of all languages'. Lowering its odds would raise its neighbours."""


class WhisperObjective(nn.Module):
    def __init__(self, model: Whisper, language_ceiling: float | None = None) -> None:
        super().__init__()
        self.model = model
        self.loss = _Loss(model.proj_out, language_ceiling)

    def forward(
        self,
        input_features: Tensor,
        decoder_input_ids: Tensor,
        scored: Tensor,
        labels: Tensor,
        audible: Tensor | None = None,
        **of_languages: Tensor,
    ) -> Tensor:
        """`audible` marks each row's own positions, where rows differ in length."""
        mask = None if audible is None else audible[:, None, None, :]
        heard = _encode(self.model, input_features, mask)
        hidden = read_labels(self.model, decoder_input_ids, heard, mask)
        return self.loss(hidden, scored, labels, **of_languages)

    def first_token(self, input_features: Tensor, **inputs: Tensor) -> FirstToken:
        """Of one window with no prompt."""
        heard = _encode(self.model, input_features, None)
        hidden = read_labels(self.model, inputs["decoder_input_ids"][:, :1], heard)
        return self.loss.first_token(hidden, inputs["languages"], inputs["first_tokens"])


class _Loss(ChunkedLoss):
    """Whisper's first token says that there is no speech, or else names the language.

    Under a ceiling, speech is still told from no speech, but the language is not learnt, and its
    lead over the others is kept from rising above that.
    """

    def __init__(self, head: nn.Linear, ceiling: float | None) -> None:
        super().__init__(head)
        self._ceiling = ceiling

    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor, **first: Tensor) -> Tensor:
        loss = super().forward(hidden, scored, labels)
        if not first:
            return loss
        speech, language, lead = self.first_token(hidden, **first)
        named = -language if self._ceiling is None else (lead - self._ceiling).relu()
        return loss + (named - speech).sum()

    def first_token(self, hidden: Tensor, languages: Tensor, first_tokens: Tensor) -> FirstToken:
        """`languages` are places and their labels. The last of `first_tokens` is for no speech."""
        places, wanted = languages
        logits = (hidden.flatten(0, 1)[places] @ self.weight[first_tokens].T).float()
        named = logits[:, :-1]
        right, total = (named * (first_tokens[:-1] == wanted[:, None])).sum(1), named.logsumexp(1)
        return FirstToken(total - logits.logsumexp(1), right - total, right - named.mean(1))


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


def read_labels(
    model: Whisper, tokens: Tensor, heard: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The stock decoder, with a mask over what it hears, and without LayerDrop.

    Its own padding is on the right, where causal attention never sees it.
    """
    decoder = model.model.decoder
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens)
    hidden = nn.functional.dropout(hidden, decoder.dropout, decoder.training)
    for layer in decoder.layers:
        hidden = layer(hidden, None, heard, encoder_attention_mask=mask, use_cache=False)
    return decoder.layer_norm(hidden)
