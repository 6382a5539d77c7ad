"""What a T5 of a given shape costs, for the planner."""

import copy
from typing import Any

import numpy as np
import transformers
from torch import nn

from whisper_ray.tasks.base import Batch, Shape
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.limits import Limit
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.text.network import T5Objective

_LONGEST_ID = 32  # tokens, where no corpus says
_TRIMMED = 32_000  # entries, which serve a language or two


class T5CostModel:
    allows_fp16 = False
    allows_graphs = True
    pads = True

    def __init__(self, shape: dict[str, Any], spec: TaskSpec, retrieves: bool) -> None:
        settings = dict(shape)
        family = settings.pop("model_type")
        self._sizes = sizes = transformers.AutoConfig.for_model(family, **settings)
        sizes.vocab_size = min(sizes.vocab_size, spec.text.vocabulary or sizes.vocab_size)
        if spec.network.dropout is not None:
            sizes.dropout_rate = spec.network.dropout
        # transformers ties the head of a model that it builds from a config, and saves such a
        # config again as tied. Only the first T5 really shares it.
        flags = (shape.get("tie_word_embeddings"), shape.get("scale_decoder_outputs"))
        self._own_head = family != "t5" or False in flags
        self._retrieves, self._max_tokens = retrieves, spec.network.max_tokens
        self._beams = spec.network.documents_ranked if retrieves else spec.network.beams
        self.depths = (sizes.num_layers, sizes.num_decoder_layers)
        self.attention_width = sizes.num_heads * sizes.d_kv
        target = min(spec.text.max_target_tokens, _LONGEST_ID if retrieves else 2**31)
        self.longest = Shape(1, spec.text.max_source_tokens or 512, target)

    def trimmed(self) -> dict[str, "T5CostModel"]:
        if self._sizes.vocab_size < 2 * _TRIMMED:
            return {}
        (smaller := copy.copy(self))._sizes = copy.deepcopy(self._sizes)
        smaller._sizes.vocab_size = _TRIMMED
        return {f"text.vocabulary={_TRIMMED}": smaller}

    def build(self, depths: tuple[int, int]) -> nn.Module:
        sizes = copy.deepcopy(self._sizes)
        sizes.num_layers, sizes.num_decoder_layers = depths
        model = transformers.AutoModelForSeq2SeqLM.from_config(sizes, dtype="float32")
        if self._own_head:
            model.lm_head.weight = nn.Parameter(model.shared.weight.detach().clone())
        return T5Objective(model)

    def blank(self, shape: Shape) -> Batch:
        tokens = np.ones((shape.rows, shape.source), np.int64)
        mask = tokens.copy()
        mask[-1, 1:] = 0  # transformers drops a mask that hides nothing, and takes less memory
        labels = teacher_forcing([[0] * shape.target] * shape.rows, 0)
        return Batch({"input_ids": tokens, "attention_mask": mask, **labels}, 0, 0)

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        limit = Limit.of(shape.source, shape.target, 0, self._max_tokens).tokens
        written = shape.target * 3 // 2 if self._retrieves else limit
        sizes, positions = self._sizes, shape.source + written
        keys_and_values = 2 * sizes.num_decoder_layers * positions * self.attention_width
        a_beam = itemsize * (keys_and_values + 2 * shape.source * sizes.d_model)
        a_beam += 3 * 4 * sizes.vocab_size  # its scores, in fp32
        longest = max(shape.source, shape.target)
        a_layer = longest * (3 * 4 * sizes.num_heads * longest + 4 * itemsize * sizes.d_ff)
        return int(shape.rows * max(a_beam * (self._beams or 1), a_layer))
