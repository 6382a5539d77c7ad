"""Refuses a `config.json` whose sizes no model has, before anything is built from them."""

from typing import Any

from whisper_ray.errors import UserError

_LAYERS, _WIDTH, _LENGTH = 1_000, 1_000_000, 100_000
_MOST = {
    "vocab_size": 10_000_000,
    "num_mel_bins": 1_000,
    "relative_attention_num_buckets": _LENGTH,
    "relative_attention_max_distance": _WIDTH,
    **dict.fromkeys(("max_source_positions", "max_target_positions"), _LENGTH),
    **dict.fromkeys(("d_model", "d_kv", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"), _WIDTH),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_layers"), _LAYERS),
    "num_decoder_layers": _LAYERS,
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads", "num_heads"), _LAYERS),
}
_RATES = ("dropout", "attention_dropout", "activation_dropout", "dropout_rate")
_TOKENS = ("decoder_start_token_id", "pad_token_id")


def require_sizes(shape: dict[str, Any], model: str, needed: tuple[str, ...] = ()) -> None:
    """`needed` are fields that must be there, beyond those that size every model."""
    if fault := _fault_in(shape, needed):
        raise UserError(
            f"model={model}: config.json {fault}. "
            "Copy that file from the model that it was tuned from."
        )


def _fault_in(shape: dict[str, Any], needed: tuple[str, ...]) -> str | None:
    is_whisper = shape["model_type"] == "whisper"
    depths = ("encoder_layers", "decoder_layers") if is_whisper else ("num_layers",)
    for key in ("d_model", "vocab_size", *depths, *needed):
        if key not in shape:
            return f"has no {key}"
    for key, most in (_MOST | dict.fromkeys(_RATES, 1)).items():
        kinds, least = ((int, float), 0) if key in _RATES else ((int,), 1)
        value = shape.get(key, least)
        if value is None and key == "num_decoder_layers":  # as many as the encoder
            continue
        if type(value) not in kinds or not least <= value <= most:
            return f"gives {key} as {value!r:.40}, and it must be from {least} to {most:,}"
    for key in _TOKENS:
        value = shape.get(key) or 0
        if type(value) is not int or value >= shape["vocab_size"]:
            return f"gives {key} as {value!r:.40}, which is not one of its tokens"
    for key in ("encoder_attention_heads", "decoder_attention_heads"):
        if shape["d_model"] % shape.get(key, 1):
            return f"gives {key} as {shape[key]}, which does not divide d_model"
    return None
