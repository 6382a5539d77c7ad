"""Changes clips as they stream. Each has a seed from the schedule, so any worker makes the same."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import soxr

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.config import AugmentConfig
from whisper_ray.data.index import fingerprint_of
from whisper_ray.data.readers.files.listing import suffix_of, walk
from whisper_ray.data.types import Example
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate

_SNR_RANGE_DB = 20
_MASKED_FRAMES, _MASKED_BINS = 10, 8
_SOUND, _MASKS = 0, 1  # separate streams of random numbers


@dataclass(frozen=True)
class Augmenter:
    settings: AugmentConfig
    noises: list[tuple[str, audio.Measures]]

    @classmethod
    def of(cls, settings: AugmentConfig) -> "Augmenter":
        if not settings.noise_folder:
            return cls(settings, [])
        folder, noises = locate(settings.noise_folder), []
        if not settings.noise:
            raise UserError("augment.noise_folder needs augment.noise, as in augment.noise=0.5.")
        for path in (str(folder / name) for name in recordings_in(folder)):
            try:
                noises.append((path, audio.measure(path)))
            except audio.UndecodableError as error:
                raise UserError(f"{path} cannot be decoded ({error}). Remove it.") from None
        if not any(noise.length for _, noise in noises):
            raise UserError(f"augment.noise_folder={folder} holds no audio. Check the path.")
        return cls(settings, [(path, noise) for path, noise in noises if noise.length])

    @property
    def digest(self) -> str:
        """Of the noise recordings' content, in order."""
        return fingerprint_of(*(noise.digest for _, noise in self.noises))

    def draw(
        self, clips: list[Example], longest: int, random: np.random.RandomState
    ) -> list[Example]:
        """Before packing, because speed changes a length."""
        if not self.settings.is_on:
            return clips
        seeds = random.randint(2**31, size=len(clips)).tolist()
        speeds = 1 + self.settings.speed * random.uniform(-1, 1, len(clips))
        return [
            clip
            | {
                "as_recorded": clip,
                "seed": seed,
                "length": min(round(clip["length"] / speed), longest),
            }
            for clip, seed, speed in zip(clips, seeds, speeds.tolist(), strict=True)
        ]

    def apply(self, sound: Waveform, clip: Example) -> Waveform:
        if "seed" not in clip:
            return sound
        settings, random = self.settings, np.random.RandomState([clip["seed"], _SOUND])
        if (speed := clip["as_recorded"]["length"] / clip["length"]) != 1:
            sound = soxr.resample(sound, SAMPLE_RATE * speed, SAMPLE_RATE)[: clip["length"]]
        if random.random_sample() < settings.noise:
            noise = self._noise(len(sound), random)
            ratio = 10 ** ((settings.snr_db + _SNR_RANGE_DB * random.random_sample()) / 20)
            sound = sound + noise * (_level(sound) / max(_level(noise), 1e-9) / ratio)
        gain = 10 ** (settings.gain_db * random.uniform(-1, 1) / 20)
        return (sound * gain).astype(np.float32)

    def _noise(self, length: int, random: np.random.RandomState) -> np.ndarray:
        if self.noises:
            path, noise = self.noises[random.randint(len(self.noises))]
            start = random.randint(max(noise.length - length, 0) + 1)
            return np.resize(audio.read_part(path, noise.layout, start, length).sound, length)
        size = 2 ** length.bit_length()  # an FFT of any other size can be far slower
        spectrum = np.fft.rfft(random.standard_normal(size))
        hertz = np.maximum(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), 50)
        return np.fft.irfft(spectrum / hertz ** random.random_sample())[:length]

    def mask(self, features: np.ndarray, spans: Iterable[tuple[Example, int, int]]) -> None:
        """SpecAugment, in place and clip by clip, so that none of it is spent on silence."""
        for clip, start, end in spans:
            if "seed" in clip:
                random = np.random.RandomState([clip["seed"], _MASKS])
                own = features[:, start // HOP_SAMPLES : end // HOP_SAMPLES]
                _blank(own, self.settings.frequency_masks, _MASKED_BINS, random)
                _blank(own.T, self.settings.time_masks, _MASKED_FRAMES, random)


def recordings_in(folder: Location) -> list[str]:
    return [name for name, _ in walk(folder) if suffix_of(name) in audio.SUFFIXES]


def _blank(rows: np.ndarray, share: float, width: int, random: np.random.RandomState) -> None:
    count = int(share * len(rows) / width + random.random_sample())
    for first in random.randint(max(len(rows) - width, 0) + 1, size=count):
        rows[first : first + width] = 0


def _level(sound: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(sound))))
