"""The usual recipe's update on a stock model, with its batches already made and on the device."""

from typing import Any

import torch
from torch import Tensor, nn

from whisper_ray.audio import SAMPLE_RATE

_SPECIAL_TOKENS = 4


def packed_offline(clips: list[dict], seconds: float = 30) -> list[list[dict]]:
    """Neighbours end to end, for as long as they fit. Distil-Whisper packs its corpus so."""
    windows: list[list[dict]] = [[]]
    for clip in clips:
        if sum(each["length"] for each in (*windows[-1], clip)) > seconds * SAMPLE_RATE:
            windows.append([])
        windows[-1].append(clip)
    return windows


class StockStep:
    """As `Seq2SeqTrainer` takes it: autocast, clipping and fused AdamW."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self._model, self._dtype = model.train(), dtype
        self._adam = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def batch(self, windows: list[list[dict]]) -> tuple[Tensor, Tensor]:
        model = self._model
        longest = _SPECIAL_TOKENS + max(sum(clip["tokens"] for clip in each) for each in windows)
        features = torch.randn(len(windows), model.config.num_mel_bins, 3000, device=model.device)
        return features, torch.randint(50_000, (len(windows), longest), device=model.device)

    def __call__(self, batch: tuple[Tensor, Tensor], rows: int) -> None:
        self._adam.zero_grad()
        for features, labels in zip(*(tensor.split(rows) for tensor in batch), strict=True):
            with autocast(self._model, self._dtype):
                loss = self._model(features, labels=labels, use_cache=False).loss
            (loss * len(labels) / len(batch[1])).backward()
        nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._adam.step()


def autocast(model: Any, dtype: torch.dtype) -> torch.autocast:
    is_half = dtype != torch.float32
    return torch.autocast(model.device.type, dtype if is_half else None, is_half)


def stock_loss(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Of one window, whole or cropped, summed over its tokens."""
    encoder, whole = model.model.encoder, model.config.max_source_positions
    positions = inputs["input_features"].shape[-1] // 2
    model.config.max_source_positions = encoder.embed_positions.num_embeddings = positions
    logits = model(inputs["input_features"], decoder_input_ids=inputs["decoder_input_ids"]).logits
    model.config.max_source_positions = encoder.embed_positions.num_embeddings = whole
    scored = logits[0, inputs["scored"]].float()
    return nn.functional.cross_entropy(scored, inputs["labels"], reduction="sum")
