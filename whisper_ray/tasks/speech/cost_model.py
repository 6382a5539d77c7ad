"""What a Whisper of a given shape costs, for the planner."""

import copy
from typing import Any

import numpy as np
import transformers
from torch import nn

from whisper_ray.tasks.base import Batch, Shape
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.speech.labels import Labels
from whisper_ray.tasks.speech.objective import WhisperObjective
from whisper_ray.tasks.speech.varlen import inputs as varlen


class WhisperCostModel:
    allows_fp16 = True
    pads = False

    def __init__(self, shape: dict[str, Any], spec: TaskSpec) -> None:
        self._sizes = sizes = transformers.WhisperConfig.from_dict(shape)
        if spec.network.dropout == 0:
            sizes.attention_dropout = sizes.activation_dropout = 0.0
        if spec.network.dropout is not None:
            sizes.dropout = spec.network.dropout
        self.allows_graphs = not sizes.attention_dropout
        self._copies = spec.network.beams or 1  # as `generate` makes, if a folder needs that
        self._beams = max(self._copies, spec.decode.beams)
        self.depths = (sizes.encoder_layers, sizes.decoder_layers)
        self.attention_width = sizes.d_model
        self.longest = Shape(1, sizes.max_source_positions, sizes.max_target_positions)

    def trimmed(self) -> dict[str, "WhisperCostModel"]:
        return {}

    def build(self, depths: tuple[int, int]) -> nn.Module:
        sizes = copy.deepcopy(self._sizes)
        sizes.encoder_layers, sizes.decoder_layers = depths
        model = transformers.WhisperForConditionalGeneration(sizes)
        model.model.encoder.embed_positions.requires_grad_(False)
        return WhisperObjective(model)

    def blank(self, shape: Shape) -> Batch:
        window = np.zeros((self._sizes.num_mel_bins, 2 * shape.source), np.float32)
        labels = Labels([0] * shape.target, [(place, 0) for place in range(shape.target)])
        heard = varlen.of_features([window] * shape.rows)
        return Batch(heard | varlen.of_labels([labels] * shape.rows, ()), 0, 0)

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        sizes, (_, heard, written) = self._sizes, self.longest  # evaluation always pads
        read = self._copies * heard + self._beams * written
        kept = (
            shape.rows
            * sizes.d_model
            * (2 * sizes.decoder_layers * read + 3 * self._copies * heard)
        )
        encoding = heard * (2 * sizes.encoder_ffn_dim + 4 * sizes.d_model)
        return int(itemsize * (kept + encoding * (1 if on_cpu else shape.rows)))
