"""What a model's `config.json` says of its cost. Nothing here needs weights or a tokenizer."""

import copy
from typing import Any, Protocol

import numpy as np
import transformers
from torch import nn

from whisper_ray.config import Config
from whisper_ray.tasks import family_of
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.limits import Limit
from whisper_ray.tasks.protocols import Batch, Shape

Depths = tuple[int, int]  # the encoder's layers, and the decoder's


class CostModel(Protocol):
    allows_fp16: bool
    depths: Depths
    attention_width: int
    longest: Shape
    """One row, as long as the model and the config allow."""

    def build(self, depths: Depths) -> nn.Module:
        """The training objective over a new model of this depth, which is its `model`."""

    def blank(self, shape: Shape) -> Batch:
        """A pass of this shape and of no weight."""

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        """What scoring these rows takes beyond the weights, if each runs to its limit."""


def cost_model_for(shape: dict[str, Any], config: Config) -> CostModel:
    return _Whisper(shape, config) if family_of(shape, config) == "whisper" else _T5(shape, config)


def _blank(shape: Shape, **sources: np.ndarray) -> Batch:
    return Batch(sources | teacher_forcing([[0] * shape.target] * shape.rows, 0), 0, 0)


class _Whisper:
    allows_fp16 = True

    def __init__(self, shape: dict[str, Any], config: Config) -> None:
        self._sizes = sizes = transformers.WhisperConfig.from_dict(shape)
        if config.train.dropout == 0:
            sizes.attention_dropout = sizes.activation_dropout = 0.0
        if config.train.dropout is not None:
            sizes.dropout = config.train.dropout
        self._beams = config.eval.beams or 1
        self.depths = (sizes.encoder_layers, sizes.decoder_layers)
        self.attention_width = sizes.d_model
        self.longest = Shape(1, sizes.max_source_positions, sizes.max_target_positions)

    def build(self, depths: Depths) -> nn.Module:
        from whisper_ray.tasks.speech.network import WhisperObjective

        sizes = copy.deepcopy(self._sizes)
        sizes.encoder_layers, sizes.decoder_layers = depths
        return WhisperObjective(transformers.WhisperForConditionalGeneration(sizes))

    def blank(self, shape: Shape) -> Batch:
        frames = (shape.rows, self._sizes.num_mel_bins, 2 * shape.source)
        return _blank(shape, input_features=np.zeros(frames, np.float32))

    def generation_bytes(self, shape: Shape, itemsize: int, on_cpu: bool) -> int:
        sizes, (_, heard, written) = self._sizes, self.longest  # evaluation always pads
        keys_and_values = 2 * sizes.decoder_layers * (heard + written) * sizes.d_model
        kept = shape.rows * self._beams * (keys_and_values + 3 * heard * sizes.d_model)
        encoding = heard * (2 * sizes.encoder_ffn_dim + 4 * sizes.d_model)
        return int(itemsize * (kept + encoding * (1 if on_cpu else shape.rows)))


class _T5:
    allows_fp16 = False

    def __init__(self, shape: dict[str, Any], config: Config) -> None:
        settings = dict(shape)
        family = settings.pop("model_type")
        self._sizes = sizes = transformers.AutoConfig.for_model(family, **settings)
        if config.train.dropout is not None:
            sizes.dropout_rate = config.train.dropout
        # transformers ties the head of a model that it builds from a config, and saves such a
        # config again as tied. Only the first T5 really shares it.
        flags = (shape.get("tie_word_embeddings"), shape.get("scale_decoder_outputs"))
        self._own_head = family != "t5" or False in flags
        self._retrieves, self._max_tokens = config.task == "retrieval", config.eval.max_tokens
        self._beams = config.retrieval.beams if self._retrieves else config.eval.beams
        self.depths = (sizes.num_layers, sizes.num_decoder_layers)
        self.attention_width = sizes.num_heads * sizes.d_kv
        text = config.text
        self.longest = Shape(1, text.max_source_tokens or 512, text.max_target_tokens)

    def build(self, depths: Depths) -> nn.Module:
        from whisper_ray.tasks.text.network import T5Objective

        sizes = copy.deepcopy(self._sizes)
        sizes.num_layers, sizes.num_decoder_layers = depths
        model = transformers.AutoModelForSeq2SeqLM.from_config(sizes, dtype="float32")
        if self._own_head:
            model.lm_head.weight = nn.Parameter(model.shared.weight.detach().clone())
        return T5Objective(model)

    def blank(self, shape: Shape) -> Batch:
        ones = np.ones((shape.rows, shape.source), np.int64)
        return _blank(shape, input_ids=ones, attention_mask=ones.copy())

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
