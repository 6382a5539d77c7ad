"""What a Whisper of a given shape costs, for the planner."""

import copy
from typing import Any

import numpy as np
import transformers
from torch import nn

from whisper_ray.tasks.base import Batch, Shape
from whisper_ray.tasks.batching import blank_pass
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.speech.objective import WhisperObjective


class WhisperCostModel:
    allows_fp16 = True

    def __init__(self, shape: dict[str, Any], spec: TaskSpec) -> None:
        self._sizes = sizes = transformers.WhisperConfig.from_dict(shape)
        if spec.network.dropout == 0:
            sizes.attention_dropout = sizes.activation_dropout = 0.0
        if spec.network.dropout is not None:
            sizes.dropout = spec.network.dropout
        self._beams = spec.network.beams or 1
        self.depths = (sizes.encoder_layers, sizes.decoder_layers)
        self.attention_width = sizes.d_model
        self.longest = Shape(1, sizes.max_source_positions, sizes.max_target_positions)

    def build(self, depths: tuple[int, int]) -> nn.Module:
        sizes = copy.deepcopy(self._sizes)
        sizes.encoder_layers, sizes.decoder_layers = depths
        return WhisperObjective(transformers.WhisperForConditionalGeneration(sizes))

    def blank(self, shape: Shape) -> Batch:
        frames = (shape.rows, self._sizes.num_mel_bins, 2 * shape.source)
        return blank_pass(shape, input_features=np.zeros(frames, np.float32))

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        sizes, (_, heard, written) = self._sizes, self.longest  # evaluation always pads
        keys_and_values = 2 * sizes.decoder_layers * (heard + written) * sizes.d_model
        kept = shape.rows * self._beams * (keys_and_values + 3 * heard * sizes.d_model)
        encoding = heard * (2 * sizes.encoder_ffn_dim + 4 * sizes.d_model)
        return int(itemsize * (kept + encoding * (1 if on_cpu else shape.rows)))
