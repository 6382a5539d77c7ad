"""Tells speech from other sound, with Silero's voice activity detector."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from whisper_ray.audio.blocks import SAMPLE_RATE, Waveform

FRAME_SAMPLES = 512
_CONTEXT_SAMPLES = 64  # of the frame before
_FRAMES_AT_ONCE = 1024
_LEVEL_FRAMES = 2 * SAMPLE_RATE // FRAME_SAMPLES  # on each side of a frame
_PEAK, _MOST_GAIN = 0.5, 300
# The package's own loader imports torch, and sets it to one thread for the whole process.
_MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"


def speech_probabilities(sound: Waveform) -> NDArray[np.float32]:
    """One for each `FRAME_SAMPLES`. Quiet stretches are raised first, or it would miss them."""
    padded = np.pad(sound, (_CONTEXT_SAMPLES, -len(sound) % FRAME_SAMPLES))
    frames = sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    peaks = np.pad(np.maximum(frames.max(axis=1), -frames.min(axis=1)), _LEVEL_FRAMES)
    nearby = sliding_window_view(peaks, 2 * _LEVEL_FRAMES + 1).max(axis=1, keepdims=True)
    gains = _PEAK / np.maximum(nearby, _PEAK / _MOST_GAIN)
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    found = []
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        part = slice(first, first + _FRAMES_AT_ONCE)
        inputs = {"input": frames[part] * gains[part], "h": hidden, "c": cell}
        probabilities, hidden, cell = _session().run(["speech_probs", "hn", "cn"], inputs)
        found.append(probabilities.ravel())
    return np.concatenate(found)


@cache
def _session() -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    file = str(distribution("silero-vad").locate_file(_MODEL))
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
