"""Writes and reads safetensors files of fp32 one tensor at a time, on any storage.

The library's own writer wants every tensor in memory, and its reader a local file.
"""

import hashlib
import json
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO

import torch
from torch import Tensor

from whisper_ray.hub.limits import MOST_HEADER_BYTES
from whisper_ray.locations import CHUNK_BYTES, Location, read_range, with_retries

Read = Callable[[str], Tensor]
"""Gives a stored tensor, whole and flat, by the name that `Engine.state` gave it."""


def write_tensors(
    stream: IO[bytes], shapes: Mapping[str, Sequence[int]], tensors: Iterable[Tensor]
) -> tuple[int, str]:
    """The tensors come in the order of `shapes`. Returns the file's size and SHA-256."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": list(shape), "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(len(header) + 8) % 64)  # so that mapped tensors are aligned
    header = len(header).to_bytes(8, "little") + header
    digest = hashlib.sha256(header)
    stream.write(header)
    for (name, shape), tensor in zip(shapes.items(), tensors, strict=True):
        assert tensor.numel() == math.prod(shape), name
        data = tensor.detach().to("cpu", torch.float32).flatten().numpy().view("u1").data
        for start in range(0, len(data), CHUNK_BYTES):
            digest.update(data[start : start + CHUNK_BYTES])
            stream.write(data[start : start + CHUNK_BYTES])
    return len(header) + end, digest.hexdigest()


class TensorFile:
    """Reads a file once, from its start, a block at a time.

    A damaged file raises nothing: it gives no tensors, or wrong ones, and `sha256` tells.
    """

    def __init__(self, location: Location, block_bytes: int = CHUNK_BYTES) -> None:
        self._location, self._block_bytes = location, block_bytes
        self._block, self._offset, self._has_ended = memoryview(b""), 0, False
        self._digest = hashlib.sha256()
        self.sizes = self._read_header()
        """The elements of each tensor, in the file's order."""
        self._unread = iter(self.sizes.items())
        self._passed: dict[str, Tensor] = {}

    def read(self, name: str) -> Tensor:
        """Flat. The tensors on the way to it are kept until they are asked for."""
        while name not in self._passed:
            following, size = next(self._unread)
            self._passed[following] = tensor = torch.zeros(size, dtype=torch.float32)
            self._fill(tensor.numpy().view("u1").data)
        return self._passed.pop(name)

    def sha256(self) -> str:
        while self._fetch():
            pass
        return self._digest.hexdigest()

    def _read_header(self) -> dict[str, int]:
        length = int.from_bytes(self._take(8), "little")
        if length > MOST_HEADER_BYTES:
            return {}
        sizes, end = {}, 0
        try:
            entries = json.loads(self._take(length))
            entries.pop("__metadata__", None)
            for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
                sizes[name] = math.prod(map(operator.index, entry["shape"]))
                start, end = end, end + 4 * sizes[name]
                if entry["data_offsets"] != [start, end] or end < start:
                    return {}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {}
        return sizes

    def _take(self, size: int) -> bytearray:
        self._fill(memoryview(data := bytearray(size)))
        return data

    def _fill(self, buffer: memoryview) -> None:
        while buffer and (self._block or self._fetch()):
            size = min(len(buffer), len(self._block))
            buffer[:size] = self._block[:size]
            buffer, self._block = buffer[size:], self._block[size:]

    def _fetch(self) -> bool:
        self._block = memoryview(b"")  # first, so that two blocks are never held
        if not self._has_ended:
            self._block = memoryview(with_retries(self._next_block, self._location))
            self._digest.update(self._block)
            self._offset += len(self._block)
            self._has_ended = len(self._block) < self._block_bytes
        return bool(self._block)

    def _next_block(self) -> bytes:
        try:
            return read_range(self._location, self._offset, self._block_bytes)
        except FileNotFoundError:
            return b""
