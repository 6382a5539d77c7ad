"""Reads the rows of any table that a Python caller may hold, without importing its library."""

import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import soundfile

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.errors import UserError

RATE_KEYS = ("sampling_rate", "sample_rate", "sr")

_AT_ONCE = 64  # rows, each of which may hold a recording
_MOST_CHANNELS = 8


def rows_of(table: Any) -> Iterator[Any]:
    library = type(table).__module__.partition(".")[0]
    if library == "datasets":  # as Arrow, since to decode its audio takes another package
        for batch in table.with_format("arrow").iter(_AT_ONCE):
            yield from batch.to_pylist()
    elif library == "ray":
        ordered = table.map_batches(lambda batch: batch, batch_format=None)  # not the caller's own
        ordered.context.execution_options.preserve_order = True
        yield from ordered.iter_rows()
    elif library == "pandas":
        for first in range(0, len(table), _AT_ONCE):
            yield from table.iloc[first : first + _AT_ONCE].to_dict("records")
    elif hasattr(table, "__arrow_c_stream__"):
        import pyarrow as pa

        for batch in pa.RecordBatchReader.from_stream(table):
            for first in range(0, len(batch), _AT_ONCE):
                yield from batch.slice(first, _AT_ONCE).to_pylist()
    else:
        yield from table


def is_an_array(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], float | int | list)
    return bool(getattr(value, "ndim", 0)) and hasattr(value, "dtype")  # which no table has


def audio_file(value: Any, rate: float | None) -> tuple[bytes | str, bool]:
    """A path or a file's bytes, from any form of audio; and whether its rate had to be assumed."""
    if hasattr(value, "get_all_samples"):  # what `datasets` decodes a cell to
        value = ((samples := value.get_all_samples()).data, samples.sample_rate)
    if isinstance(value, Mapping):
        rate = next((value[key] for key in RATE_KEYS if value.get(key)), rate)
        kinds = (value.get(key) for key in ("array", "raw", "bytes", "path"))
        value = next((each for each in kinds if each is not None), None)
    elif isinstance(value, tuple) and len(value) == 2:
        value, rate = value if is_an_array(value[0]) else value[::-1]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value), False
    if isinstance(value, str | os.PathLike):
        return os.fspath(value), False
    if not is_an_array(value):
        raise UserError(f"a {type(value).__name__} is not audio. Give a path, bytes or an array.")
    return _as_wav(value, rate or SAMPLE_RATE), not rate


def _as_wav(array: Any, rate: float) -> bytes:
    """With no loss, so that an array reads as the same samples do from a file."""
    samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T
    if samples.ndim > 2 or samples[:1].size > _MOST_CHANNELS or samples.dtype.kind not in "fiu":
        raise UserError(
            f"an array of {samples.shape} {samples.dtype} is not audio. Give its samples."
        )
    if samples.dtype.kind != "f":  # in a list or in Arrow, 16-bit samples become 64-bit numbers
        bits = 8 * samples.itemsize if samples.itemsize < 8 else 16
        samples = samples / 2 ** (bits - 1) - (samples.dtype.kind == "u")
    if not np.isfinite(samples).all() or np.abs(samples).max(initial=0) > 100:
        raise UserError("its samples are not between -1 and 1. Scale them, or give them as int16.")
    soundfile.write(
        file := io.BytesIO(), samples.astype(np.float32), round(rate), "FLOAT", format="WAV"
    )
    content = bytearray(file.getvalue())
    if (
        peak := content.find(b"PEAK", 0, 100)
    ) > 0:  # it holds the time, and a run is known by its bytes
        content[peak + 12 : peak + 16] = bytes(4)
    return bytes(content)
