"""Makes sounds that are not speech: noise, crackle, calls and music, alone or mixed."""

import numpy as np
from numpy.random import RandomState

from whisper_ray.audio import SAMPLE_RATE, Waveform

_LOOP_SAMPLES = 2**17  # 8 s. A longer sound repeats, which saves time and teaches as much
_NYQUIST = SAMPLE_RATE / 2


def made_sound(length: int, random: RandomState) -> Waveform:
    """Its root mean square is 1, unless it is silent."""
    size = min(_LOOP_SAMPLES, 2 ** max(length, 2**12).bit_length())  # quick for an FFT
    kinds = random.choice(len(_KINDS), random.randint(1, 4), p=_SHARES)
    layers = (_unit(_KINDS[kind](size, random)) * decibels(random, -20, 0) for kind in kinds)
    return _unit(np.resize(sum(layers), length)).astype(np.float32)


def decibels(random: RandomState, low: float, high: float) -> float:
    """A gain in that range."""
    return float(10 ** (random.uniform(low, high) / 20))


def _noise(size: int, random: RandomState) -> np.ndarray:
    """Wind, waves, traffic or a fan."""
    swell = _curve(size, random, points=_between(random, 2, 60)) * random.uniform(0, 1)
    return _coloured(random.standard_normal(size), random) * np.exp(swell)


def _crackle(size: int, random: RandomState) -> np.ndarray:
    """Rain, fire, knocks or keys."""
    count = int(_between(random, 0.5, 300) * size / SAMPLE_RATE) + 1
    clicks, ring = np.zeros(size), _between(random, 10, 3000)
    clicks[random.randint(size, size=count)] = random.standard_cauchy(count).clip(-20, 20)
    tail = random.standard_normal(size) * np.exp(-np.arange(size) / ring)
    return _coloured(np.fft.irfft(np.fft.rfft(clicks) * np.fft.rfft(tail)), random)


def _calls(size: int, random: RandomState) -> np.ndarray:
    """Birds, insects, beeps or a siren: a high tone that bends, and comes and goes."""
    seconds = size / SAMPLE_RATE
    bend = _curve(size, random, seconds * _between(random, 0.5, 40)) * _between(random, 0.005, 0.3)
    hertz = np.minimum(_between(random, 600, 6000) * np.exp(bend), 0.95 * _NYQUIST)
    pulses = np.sin(2 * np.pi * _between(random, 1, 50) * np.arange(size) / SAMPLE_RATE)
    phrases = _curve(size, random, seconds * _between(random, 0.5, 6)) + random.uniform(-0.5, 1)
    gate = np.maximum(pulses + random.uniform(-0.5, 1.5), 0) * np.maximum(phrases, 0)
    return np.sin(2 * np.pi * np.cumsum(hertz) / SAMPLE_RATE) * gate


def _music(size: int, random: RandomState) -> np.ndarray:
    """Chords of one timbre, struck or held. With one long note, it is a hum or an engine."""
    beat, root = int(SAMPLE_RATE * _between(random, 0.12, 8)), _between(random, 45, 500)
    overtones = np.arange(1, random.randint(2, 14))
    timbre = random.uniform(0.2, 1, len(overtones)) / overtones ** random.uniform(0.3, 2)
    cycle = timbre @ np.sin(np.outer(overtones, np.linspace(0, 2 * np.pi, 1024, endpoint=False)))
    time, sound = np.arange(size), np.zeros(size)
    for _ in range(random.randint(1, 4)):
        notes = root * 2 ** (random.randint(0, 18, size // beat + 1) / 12)
        sound += cycle[(np.cumsum(notes[time // beat]) * 1024 / SAMPLE_RATE).astype(int) % 1024]
    return sound * np.exp(-(time % beat) / beat * random.uniform(0, 5))


_KINDS, _SHARES = (_noise, _crackle, _calls, _music), (0.4, 0.2, 0.2, 0.2)


def _coloured(sound: np.ndarray, random: RandomState) -> np.ndarray:
    """With a random tilt, and random humps in its spectrum."""
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE), 30) / 30)
    humps = np.interp(octaves, np.arange(10), random.normal(0, random.uniform(0, 10), 10))
    gains = 10 ** ((humps + random.uniform(-9, 2) * octaves) / 20)
    return np.fft.irfft(np.fft.rfft(sound) * gains)


def _curve(size: int, random: RandomState, points: float) -> np.ndarray:
    """A line that wanders about zero, and turns so many times."""
    turns = random.standard_normal(int(points) + 2)
    return np.interp(np.linspace(0, len(turns) - 1, size), np.arange(len(turns)), turns)


def _between(random: RandomState, low: float, high: float) -> float:
    """Evenly on a logarithmic scale."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _unit(sound: np.ndarray) -> np.ndarray:
    return sound / max(float(np.sqrt(np.mean(np.square(sound)))), 1e-9)
