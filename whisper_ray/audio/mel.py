"""Whisper's log-mel features in NumPy, computed for the sound alone and not for its padding."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from whisper_ray.audio import SAMPLE_RATE, Waveform

FFT_SAMPLES = 400  # 25 ms
HOP_SAMPLES = 160  # 10 ms, so 3,000 frames in 30 s
_SILENCE = -10.0  # log10 of the floor on power
_DYNAMIC_RANGE = 8.0  # 80 dB under the loudest point
_FRAMES_AT_ONCE = 256  # whose spectrum stays in the processor's cache

# NumPy stays in float32, at four times the speed, only if it is asked to divide. This undoes that.
_HANN = FFT_SAMPLES * np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def log_mel(waveform: Waveform, bins: int, frames: int) -> NDArray[np.float32]:
    """(bins, frames) features of the waveform followed by silence."""
    sounding = min(frames, (len(waveform) + FFT_SAMPLES // 2) // HOP_SAMPLES + 1)
    padded = np.zeros(min(frames, sounding + 3) * HOP_SAMPLES, np.float32)
    padded[: len(waveform)] = waveform[: len(padded)]
    centred = np.pad(padded, FFT_SAMPLES // 2, mode="reflect")
    windows = sliding_window_view(centred, FFT_SAMPLES)[::HOP_SAMPLES][:sounding]

    features = np.full((bins, frames), _SILENCE, np.float32)
    for first in range(0, sounding, _FRAMES_AT_ONCE):
        spectrum = np.fft.rfft(windows[first : first + _FRAMES_AT_ONCE] * _HANN, norm="forward")
        power = _filters(bins) @ np.square(np.abs(spectrum)).T
        features[:, first : first + len(spectrum)] = np.log10(np.maximum(power, 10**_SILENCE))
    np.maximum(features, features.max() - _DYNAMIC_RANGE, out=features)
    features += 4
    features /= 4
    return features


@cache
def _filters(bins: int) -> NDArray[np.float32]:
    """Triangles of equal area on Slaney's scale: linear to 1 kHz (15 mel), logarithmic above."""
    # Not transformers' `mel_filter_bank`, whose import adds 0.7 s to each data worker's start.
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / log_step, bins + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return (np.maximum(triangles, 0) * 2 / (high - low)).astype(np.float32)
