"""Writes whisper.cpp's model file: a header, the mel filters, the vocabulary, and the tensors."""

import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

BLOCK = 32  # weights that share a scale
_MAGIC = 0x67676D6C
_QUANTISED = 2000  # added to the file's type: the version of the blocks' layout


def _q8_0(blocks: np.ndarray) -> np.ndarray:
    scales = np.abs(blocks).max(1, keepdims=True) / 127
    levels = np.round(_over(blocks, scales)).astype(np.int8)
    return np.hstack([_as_bytes(scales), levels.view(np.uint8)])


def _q5_0(blocks: np.ndarray) -> np.ndarray:
    """The weight of the greatest size is level 0, and zero is level 16."""
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / -16
    levels = np.minimum(_over(blocks, scales) + 16.5, 31).astype(np.uint8)
    fifth_bits = np.packbits(levels >> 4, axis=1, bitorder="little")
    nibbles = (levels[:, : BLOCK // 2] & 15) | (levels[:, BLOCK // 2 :] << 4)
    return np.hstack([_as_bytes(scales), fifth_bits, nibbles])


class Kind(NamedTuple):
    of_file: int
    of_tensor: int
    pack: Callable[[np.ndarray], np.ndarray]


_FLOAT32 = Kind(0, 0, lambda values: values.astype("<f4"))
KINDS = {
    "float16": Kind(1, 1, lambda values: values.astype("<f2")),
    "q8_0": Kind(_QUANTISED + 7, 8, lambda values: _q8_0(values.reshape(-1, BLOCK))),
    "q5_0": Kind(_QUANTISED + 8, 6, lambda values: _q5_0(values.reshape(-1, BLOCK))),
}


def write_ggml(
    path: Path,
    dimensions: Mapping[str, int],
    filters: np.ndarray,
    tokens: Sequence[bytes],
    weights: Mapping[str, Tensor],
    quantization: str,
) -> None:
    kind = KINDS[quantization]
    with path.open("wb") as file:
        file.write(_integers(_MAGIC, *dimensions.values(), kind.of_file, *filters.shape))
        file.write(filters.astype("<f4").tobytes() + _integers(len(tokens)))
        file.writelines(_integers(len(token)) + token for token in tokens)
        for name, weight in weights.items():
            values = weight.float().numpy()
            if values.ndim == 1 or name.endswith("positional_embedding"):
                own = _FLOAT32
            else:
                own = KINDS["float16"] if ".conv" in name else kind
            shape = (*values.shape, 1) if ".conv" in name and values.ndim == 1 else values.shape
            file.write(_integers(len(shape), len(name), own.of_tensor, *shape[::-1]))
            file.write(name.encode() + own.pack(values).tobytes())


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _over(blocks: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.asarray(blocks * np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0))


def _as_bytes(scales: np.ndarray) -> np.ndarray:
    return scales.astype("<f2").view(np.uint8)
