"""Whisper as OpenAI published it: its names for the weights, and all that it takes for granted.

openai-whisper and whisper.cpp both read that layout, and neither reads a config or a tokenizer's
settings. So a model that differs from it would load, and be wrong.
"""

import re
from typing import Any

import torch
from torch import Tensor

from whisper_ray.errors import UserError
from whisper_ray.tasks.base import Task

# By the size of the vocabulary: English alone, 99 languages, and large-v3's 100.
_NO_TIMESTAMPS = {51864: 50362, 51865: 50363, 51866: 50364}
_RENAMED = {
    r"\.layers\.": ".blocks.",
    r"\.self_attn_layer_norm\.": ".attn_ln.",
    r"\.encoder_attn_layer_norm\.": ".cross_attn_ln.",
    r"\.final_layer_norm\.": ".mlp_ln.",
    r"\.self_attn\.": ".attn.",
    r"\.encoder_attn\.": ".cross_attn.",
    r"\.q_proj\.": ".query.",
    r"\.k_proj\.": ".key.",
    r"\.v_proj\.": ".value.",
    r"\.out_proj\.": ".out.",
    r"\.fc1\.": ".mlp.0.",
    r"\.fc2\.": ".mlp.2.",
    r"^encoder\.layer_norm\.": "encoder.ln_post.",
    r"^decoder\.layer_norm\.": "decoder.ln.",
    r"\.embed_positions\.weight": ".positional_embedding",
    r"\.embed_tokens\.": ".token_embedding.",
}
_ELSEWHERE = "Use export.format=ctranslate2 or hf."


def require_stock(task: Task, runtime: str) -> None:
    if not task.reads_audio:
        raise UserError(f"{runtime} runs only Whisper. {_ELSEWHERE}")
    shape, generation = map(task.model.read_json, ("config.json", "generation_config.json"))
    known = _NO_TIMESTAMPS.get(shape["vocab_size"]) == generation["no_timestamps_token_id"]
    if not known or task.has_added_tokens:
        raise UserError(
            f"model={task.model.name} has added tokens, or lacks some of OpenAI's. "
            f"{runtime} would take the wrong ones for timestamps or languages. {_ELSEWHERE}"
        )
    usual = {
        "encoder_ffn_dim": 4 * shape["d_model"],
        "decoder_ffn_dim": 4 * shape["d_model"],
        "activation_function": "gelu",
        "max_source_positions": 1500,
        "num_mel_bins": 128 if shape["num_mel_bins"] == 128 else 80,
    }
    for key, value in usual.items():
        if shape.get(key, value) != value:
            raise UserError(
                f"model={task.model.name} has {key}={shape[key]}, and {runtime} takes it to be "
                f"{value}. {_ELSEWHERE}"
            )


def dimensions(model: Any) -> dict[str, int]:
    """In the order of whisper.cpp's header."""
    config = model.config
    return {
        "n_vocab": config.vocab_size,
        "n_audio_ctx": config.max_source_positions,
        "n_audio_state": config.d_model,
        "n_audio_head": config.encoder_attention_heads,
        "n_audio_layer": config.encoder_layers,
        "n_text_ctx": config.max_target_positions,
        "n_text_state": config.d_model,
        "n_text_head": config.decoder_attention_heads,
        "n_text_layer": config.decoder_layers,
        "n_mels": config.num_mel_bins,
    }


def renamed_weights(model: Any) -> dict[str, Tensor]:
    if not torch.equal(model.proj_out.weight, model.get_input_embeddings().weight):
        raise UserError(f"This model has an output head apart from its embedding. {_ELSEWHERE}")
    weights = {}
    for name, weight in model.model.named_parameters():
        for pattern, new in _RENAMED.items():
            name = re.sub(pattern, new, name)
        weights[name] = weight.detach()
    return weights
