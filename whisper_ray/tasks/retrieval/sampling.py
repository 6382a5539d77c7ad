"""Samples several queries for each passage. A passage's queries do not depend on its neighbours."""

import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.greedy import decode_greedily
from whisper_ray.tasks.text.network import T5Network, read_sources

_TOP_K, _MOST_TOKENS = 10, 32  # as in DSI-QG


@dataclass(frozen=True)
class SamplingNetwork(T5Network):
    count: int
    seed: int

    def infer(self, model: PreTrainedModel, batch: Batch) -> list[dict[str, Any]]:
        rows = zip(batch.inputs["input_ids"], *read_sources(model, batch), strict=True)
        return [
            {"queries": self._sample(model, tokens[own], read[own])}
            for tokens, read, mask in rows
            for own in [mask.bool()]
        ]

    def _sample(self, model: PreTrainedModel, tokens: Tensor, read: Tensor) -> list[str]:
        seed = zlib.crc32(tokens.cpu().numpy().tobytes(), self.seed)
        random, end = torch.Generator().manual_seed(seed), self.pair_tokenizer.end

        def choose(logits: Tensor, *_: Any) -> Tensor:
            scores, best = logits.float().topk(min(_TOP_K, logits.shape[1]))
            drawn = torch.multinomial(scores.softmax(1).cpu(), 1, generator=random)
            return best.gather(1, drawn.to(best.device))

        def is_over(_: int, row: list[int]) -> bool:
            return row[-1] == end or len(row) >= _MOST_TOKENS

        starts = tokens.new_full((self.count, 1), model.generation_config.decoder_start_token_id)
        rows = decode_greedily(
            model, read.expand(self.count, -1, -1), None, starts, is_over, choose
        )
        texts = self.texts_of([[token for token in row if token != end] for row in rows])
        return list(dict.fromkeys(filter(None, texts)))
