"""Where in a window the decoder listens as it writes each token."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.speech.objective import read_labels

_SMOOTHED = 7  # positions


def alignment_heads(model: Whisper) -> list[tuple[int, int]]:
    """By layer and head. A distilled model may still list its teacher's, or list none."""
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    listed = getattr(model.generation_config, "alignment_heads", None) or []
    if listed and all(layer < layers and head < heads for layer, head in listed):
        return [(layer, head) for layer, head in listed]
    return [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]


def attention_to(
    model: Whisper, heard: Tensor, before: list[int], tokens: list[int], positions: np.ndarray
) -> np.ndarray:
    """A row for each token and one for the end, with a column for each of these positions."""
    by_layer: dict[int, list[int]] = defaultdict(list)
    for layer, head in alignment_heads(model):
        by_layer[layer].append(head)
    seen: dict[tuple[int, str], Tensor] = {}

    def keep(layer: int, name: str, _: Any, __: Any, output: Tensor) -> None:
        heads = output[0].unflatten(1, (model.config.decoder_attention_heads, -1))
        seen[layer, name] = heads[:, by_layer[layer]].transpose(0, 1).float()

    # Fused attention gives no weights, so they are made again from its queries and keys.
    with ExitStack() as hooks:
        for layer in by_layer:
            for name in ("q_proj", "k_proj"):
                projection = getattr(model.model.decoder.layers[layer].encoder_attn, name)
                hooks.enter_context(projection.register_forward_hook(partial(keep, layer, name)))
        read_labels(model, heard.new_tensor([before + tokens], dtype=torch.long), heard)
    queries, keys = (torch.cat([seen[at, n] for at in by_layer]) for n in ("q_proj", "k_proj"))
    scores = queries[:, len(before) - 1 :] @ keys[:, positions].mT / keys.shape[2] ** 0.5
    weights = scores.softmax(2)
    spread, mean = torch.std_mean(weights, 1, keepdim=True, correction=0)
    rows = ((weights - mean) / spread.clamp(min=1e-9)).mean(0)
    padded = torch.nn.functional.pad(rows, (_SMOOTHED // 2,) * 2, mode="replicate")
    return padded.unfold(1, _SMOOTHED, 1).median(2).values.cpu().numpy()
