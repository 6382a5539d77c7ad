"""The shapes of the published models, so that `plan` can answer without the Hub."""

from typing import Any


def whisper_shape(width: int, layers: int, **changes: int) -> dict[str, Any]:
    sizes = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
    return {
        "model_type": "whisper",
        "d_model": width,
        "vocab_size": 51865,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
        **changes,
    }


def _mt5(width: int, layers: int, heads: int, feed_forward: int) -> dict[str, Any]:
    sizes = {"d_model": width, "num_layers": layers, "num_heads": heads, "d_ff": feed_forward}
    return {"model_type": "mt5", "vocab_size": 250112, "d_kv": 64, **sizes}


_V3 = {"vocab_size": 51866, "num_mel_bins": 128}

PUBLISHED = {
    "openai/whisper-tiny": whisper_shape(384, 4),
    "openai/whisper-base": whisper_shape(512, 6),
    "openai/whisper-small": whisper_shape(768, 12),
    "openai/whisper-medium": whisper_shape(1024, 24),
    "openai/whisper-large": whisper_shape(1280, 32),
    "openai/whisper-large-v2": whisper_shape(1280, 32),
    "openai/whisper-large-v3": whisper_shape(1280, 32, **_V3),
    "openai/whisper-large-v3-turbo": whisper_shape(1280, 32, decoder_layers=4, **_V3),
    "google/mt5-small": _mt5(512, 8, 6, 1024),
    "google/mt5-base": _mt5(768, 12, 12, 2048),
    "google/mt5-large": _mt5(1024, 24, 16, 2816),
    "google/mt5-xl": _mt5(2048, 24, 32, 5120),
    "google/mt5-xxl": _mt5(4096, 24, 64, 10240),
}
