"""Lets `generate` work with added tokens, which it would take for timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.speech.vocabulary import Vocabulary


@contextmanager
def added_tokens_first(
    model: Whisper, vocabulary: Vocabulary
) -> Iterator[tuple[Tensor, dict[str, Any]]]:
    """Meanwhile the model numbers them below its timestamps, where `generate` expects text.

    It gives each new number's usual one, and the options that tell `generate` the new ones.
    """
    usual = torch.arange(model.config.vocab_size, device=model.device)
    if not vocabulary.added:
        yield usual, {}
        return
    no_speech = vocabulary.no_timestamps - 1  # `generate` finds it by that
    added = usual.new_tensor(sorted(vocabulary.added))
    rest = usual[no_speech:]
    usual = torch.cat([usual[:no_speech], added, rest[~torch.isin(rest, added)]])
    new = usual.argsort().tolist()
    options: dict[str, Any] = {"no_timestamps_token_id": new[vocabulary.no_timestamps]}
    for name in ("suppress_tokens", "begin_suppress_tokens"):
        options[name] = [new[token] for token in getattr(model.generation_config, name) or ()]
    embedding = model.model.decoder.embed_tokens
    with (
        embedding.register_forward_pre_hook(lambda _, inputs: (usual[inputs[0]],)),
        model.proj_out.register_forward_hook(lambda _, inputs, logits: logits[..., usual]),
    ):
        yield usual, options
