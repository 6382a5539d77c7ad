"""All that the decoder needs of a batch of windows.

A CPU takes one window at a time, which is faster because its cache then holds the activations.
"""

import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.onednn import faster_products


def encode(model: Whisper, features: Tensor) -> Tensor:
    encoder, parts = model.model.encoder, _in_parts(features.to(model.dtype))
    # The convolutions leave it transposed, and every layer would keep it so and copy it.
    hook = encoder.layers[0].register_forward_pre_hook(lambda _, a: (a[0].contiguous(), *a[1:]))
    with hook, faster_products(features):
        return torch.cat([encoder(part).last_hidden_state for part in parts])


def cross_attention_cache(model: Whisper, heard: Tensor) -> Cache:
    """Filled in place. The decoder would copy it twice, which takes longer than computing it."""
    cache, heads = DynamicCache(), model.config.decoder_attention_heads
    rows, positions, width = heard.shape
    for number, layer in enumerate(model.model.decoder.layers):
        keys, values = both = heard.new_empty(2, rows, heads, positions, width // heads)
        projections = (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        for states, project in zip(both, projections, strict=True):
            for into, part in zip(_in_parts(states), _in_parts(heard), strict=True):
                with faster_products(part):
                    into.copy_(project(part).unflatten(2, (heads, -1)).transpose(1, 2).detach())
        cache.update(keys[:, :, :0], values[:, :, :0], number)  # only to make the layer
        cache.layers[number].keys, cache.layers[number].values = keys, values
    return cache


def _in_parts(windows: Tensor) -> tuple[Tensor, ...]:
    return windows.split(1 if windows.is_cpu else len(windows))
