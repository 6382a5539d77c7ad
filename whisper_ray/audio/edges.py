"""Finds where a clip's sound begins and ends, from its loudness alone.

It runs on every training clip, where a voice activity detector would double the cost of the data.
"""

import numpy as np

from whisper_ray.audio.blocks import SAMPLE_RATE, Waveform

_FRAME = SAMPLE_RATE // 50
_HANN = np.hanning(_FRAME).astype(np.float32)
_BANDS = (3, 10, 20, 40, 80)  # where each begins, in bins of 50 Hz. Below them is rumble
_SILENT_DB = 40  # under the clip's peak
_OVER_NOISE_DB, _ALWAYS_HEARD_DB = 10, 15  # over a band's floor; under the peak
_WORD_DB, _WORD_FRAMES = 25, 4  # a word is longer than a click, and louder than a breath
_PHRASE_FRAMES = 30  # so long a sound is kept however weak, for it may be a second speaker
_APART_FRAMES = 15  # a weaker sound that is nearer to a word may be part of it


def sound_edges(sound: Waveform) -> tuple[int, int]:
    """The first sample of the sound, and the one after its last."""
    frames = sound[: len(sound) // _FRAME * _FRAME].reshape(-1, _FRAME) * _HANN
    if not frames.any():
        return 0, len(sound)
    power = np.add.reduceat(np.square(np.abs(np.fft.rfft(frames))), _BANDS, axis=1)
    levels = 10 * np.log10(power + 1e-20)
    recorded = levels[frames.any(axis=1)]  # padding says nothing of the room's noise
    floors, peak = np.percentile(recorded, 20, axis=0), np.percentile(recorded.max(axis=1), 95)
    thresholds = np.clip(floors + _OVER_NOISE_DB, peak - _SILENT_DB, peak - _ALWAYS_HEARD_DB)
    heard = np.flatnonzero((levels >= thresholds).any(axis=1))
    is_strong = levels.max(axis=1) >= peak - _WORD_DB
    bursts = np.split(heard, np.flatnonzero(np.diff(heard) > _APART_FRAMES) + 1)
    words = [
        burst
        for burst in bursts
        if is_strong[burst].sum() > _WORD_FRAMES or len(burst) > _PHRASE_FRAMES
    ] or bursts
    first, last = int(words[0][0]), int(words[-1][-1]) + 1
    return first * _FRAME, last * _FRAME if last < len(frames) else len(sound)
