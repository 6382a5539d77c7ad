"""Whisper's training loss. The model stays stock; only the way that it is called differs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.batching import UNSCORED
from whisper_ray.tasks.loss import ChunkedLoss
from whisper_ray.tasks.speech.varlen.attention import Spans, Within, enable_varlen
from whisper_ray.tasks.speech.vocabulary import FRAMES_PER_POSITION

# More of either would draw other languages' speech to this one.
_FLOOR, _FLOOR_WEIGHT = math.log(0.1), 1 / 3


class FirstToken(NamedTuple):
    """Of each window."""

    speech: Tensor
    """The log-probability that there is any."""
    language: Tensor
    """That of the right language, if there is."""
    leads: Tensor
    """Its logit, and the log-sum-exp of its rivals', each less the mean of all languages'."""


class WhisperObjective(nn.Module):
    """Its inputs are those of `varlen/inputs.py`."""

    def __init__(self, model: Whisper, ceilings: Sequence[float] = ()) -> None:
        super().__init__()
        enable_varlen(model)
        self.model = model
        self.loss = _Loss(model.proj_out, ceilings)

    def forward(self, scored: Tensor, labels: Tensor, **inputs: Tensor) -> Tensor:
        first = {name: inputs[name] for name in ("languages", "first_tokens") if name in inputs}
        return self.loss(self.read(**inputs), scored, labels, **first)

    def read(
        self,
        input_features: Tensor,
        source_bounds: Tensor,
        decoder_input_ids: Tensor,
        target_bounds: Tensor,
        **_: Tensor,
    ) -> Tensor:
        """The decoder's last states."""
        features, tokens = input_features, decoder_input_ids
        sources = Spans(source_bounds, self.model.config.max_source_positions)
        targets = Spans(target_bounds, self.model.config.max_target_positions)
        heard, places = _encode(self.model, features, sources), targets.places(tokens.shape[1])[1]
        masks = (Within(targets, targets), Within(targets, sources))
        return read_labels(self.model, tokens, heard, places, *masks)


class _Loss(ChunkedLoss):
    """Whisper's first token says that there is no speech, or else names the language.

    Under ceilings, speech is still told from no speech, but the language is only held. It may not
    gain on the others, nor may they, since one that shares its script soon would. Ceilings only
    push down, so a floor under its probability keeps it from sinking.
    """

    def __init__(self, head: nn.Linear, ceilings: Sequence[float]) -> None:
        super().__init__(head)
        self._ceilings = ceilings

    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor, **first: Tensor) -> Tensor:
        loss = super().forward(hidden, scored, labels)
        if not first:
            return loss
        speech, language, leads = self.first_token(hidden, **first)
        named = -language
        if self._ceilings:
            (own, rivals), (own_ceiling, rival_ceiling) = leads, self._ceilings
            named = (own - own_ceiling).relu() + (rivals - rival_ceiling).relu()
            named = named + _FLOOR_WEIGHT * (_FLOOR - language).relu()
        return loss + ((named - speech) * (first["languages"][1] != UNSCORED)).sum()

    def first_token(self, hidden: Tensor, languages: Tensor, first_tokens: Tensor) -> FirstToken:
        """`languages` are places and their labels. The last of `first_tokens` is for no speech."""
        places, wanted = languages
        rows, head = hidden[0].index_select(0, places), self.weight.index_select(0, first_tokens)
        logits = rows.float() @ head.float().T
        named, is_right = logits[:, :-1], first_tokens[:-1] == wanted[:, None]
        right, total = (named * is_right).sum(1), named.logsumexp(1)
        rivals = named.masked_fill(is_right, -torch.inf).logsumexp(1)
        leads = torch.stack([right, rivals]) - named.mean(1)
        return FirstToken(total - logits.logsumexp(1), right - total, leads)


def _encode(model: Whisper, features: Tensor, spans: Spans) -> Tensor:
    """The stock encoder, for windows of any length, and without LayerDrop."""
    encoder, gaps = model.model.encoder, len(spans.bounds) - 2
    count = features.shape[2] // FRAMES_PER_POSITION - gaps
    windows, places = spans.places(count)
    kept = torch.arange(count, device=features.device) + windows
    hidden = nn.functional.gelu(encoder.conv1(features.to(encoder.conv1.weight.dtype)))
    if gaps:  # the second convolution too must find zeros between windows
        is_kept = hidden.new_zeros(count + gaps, 1).index_fill_(0, kept, 1)
        hidden = hidden * is_kept.expand(-1, FRAMES_PER_POSITION).flatten()
    hidden = encoder.conv2(hidden).transpose(1, 2).contiguous().index_select(1, kept)
    hidden = nn.functional.gelu(hidden) + encoder.embed_positions(places)
    hidden = nn.functional.dropout(hidden, encoder.dropout, encoder.training)
    for layer in encoder.layers:
        hidden = layer(hidden, Within(spans, spans))
    return encoder.layer_norm(hidden)


def read_labels(
    model: Whisper,
    tokens: Tensor,
    heard: Tensor,
    places: Tensor | None = None,
    own_mask: Within | None = None,
    heard_mask: Within | None = None,
    cache: Cache | None = None,
) -> Tensor:
    """The stock decoder, without LayerDrop.

    Without masks each window is a row, padded on the right, where causal attention never looks.
    """
    decoder = model.model.decoder
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens, position_ids=places)
    hidden = nn.functional.dropout(hidden, decoder.dropout, decoder.training)
    for layer in decoder.layers:
        hidden = layer(hidden, own_mask, heard, encoder_attention_mask=heard_mask, cache=cache)
    return decoder.layer_norm(hidden)
