"""Decodes clips, and turns them into the features and labels of a pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.mel import HOP_SAMPLES, log_mel
from whisper_ray.task import Batch, Example, Skip
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, Segment, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, Window

_FRAMES_PER_POSITION = SAMPLES_PER_POSITION // HOP_SAMPLES
_LENGTH_TOLERANCE = SAMPLE_RATE // 10  # decoders differ by a frame or two of padding


@dataclass(frozen=True)
class Batcher:
    vocabulary: Vocabulary
    capacity: Capacity
    mel_bins: int

    def for_training(self, windows: Sequence[Window]) -> Batch:
        skipped: list[Skip] = []
        rendered = [(*self._render(window, skipped), window.source_length) for window in windows]
        heard = [(waveform, labels, length) for waveform, labels, length in rendered if labels]
        if not heard:
            idle = self._inputs([np.zeros(0, np.float32)], [[self.vocabulary.end]], [1])
            return Batch(idle, tokens=0, examples=0, skipped=skipped)
        inputs = self._inputs(*zip(*heard, strict=True))
        examples = sum(len(window.examples) for window in windows) - len(skipped)
        return Batch(inputs, len(inputs["labels"]), examples, skipped)

    def _render(self, window: Window, skipped: list[Skip]) -> tuple[Waveform, list[int]]:
        """A clip that cannot be decoded leaves silence, and no words."""
        waveform = np.zeros(window.source_length * SAMPLES_PER_POSITION, np.float32)
        texts = self.vocabulary.encode([clip["target"] for clip in window.examples])
        segments = []
        for clip, start, tokens in zip(window.examples, window.starts, texts, strict=True):
            if (sound := _load(clip, skipped)) is not None:
                waveform[start : start + len(sound)] = sound
                segments.append(Segment(start, start + len(sound), tokens))
        if not segments:
            return waveform, []

        unfinished_at = None
        if window.overhang and (sound := _load(window.overhang[0], [])) is not None:
            unfinished_at = window.overhang[1]
            waveform = np.concatenate([waveform[:unfinished_at], sound])[: len(waveform)]
        else:
            waveform = waveform[: segments[-1].end]  # the rest needs no transform
        language = window.examples[0]["language"]
        if window.timestamps:
            return waveform, self.vocabulary.timed_labels(language, segments, unfinished_at)
        return waveform, self.vocabulary.plain_labels(language, [s.tokens for s in segments])

    def for_evaluation(self, clips: list[Example]) -> list[Batch]:
        """As at inference: each clip alone in a full window, and a longer recording whole."""
        skipped: list[Skip] = []
        heard = [(clip, sound) for clip in clips if (sound := _load(clip, skipped)) is not None]
        batches = self._batches(heard)
        return batches + ([Batch({}, tokens=0, examples=0, skipped=skipped)] if skipped else [])

    def for_prediction(self, sounds: list[Waveform], language: str | None) -> list[Batch]:
        clips = ({"line": at, "target": "", "language": language} for at in range(len(sounds)))
        return self._batches(list(zip(clips, sounds, strict=True)))

    def _batches(self, heard: list[tuple[Example, Waveform]]) -> list[Batch]:
        short = [pair for pair in heard if len(pair[1]) <= self.capacity.samples]
        long = [[pair] for pair in heard if len(pair[1]) > self.capacity.samples]
        return [self._evaluation_batch(pairs) for pairs in (*long, short) if pairs]

    def _evaluation_batch(self, pairs: list[tuple[Example, Waveform]]) -> Batch:
        clips, sounds = zip(*pairs, strict=True)
        samples = max(self.capacity.samples, *map(len, sounds))
        texts = self.vocabulary.encode([clip["target"] for clip in clips])
        # What does not fit one window has no teacher-forced loss, but is still transcribed.
        labels = [
            self.vocabulary.plain_labels(clip["language"], [tokens])
            if clip["target"]
            and samples == self.capacity.samples
            and self.capacity.holds_text(len(tokens))
            else []
            for clip, tokens in zip(clips, texts, strict=True)
        ]
        positions = [math.ceil(samples / SAMPLES_PER_POSITION)] * len(clips)
        prompts = np.array([self.vocabulary.prompt(clip["language"]) for clip in clips], np.int64)
        inputs = self._inputs(sounds, labels, positions) | {"prompts": prompts}
        return Batch(inputs, len(inputs["labels"]), len(clips), lines=[c["line"] for c in clips])

    def _inputs(
        self, sounds: Sequence[Waveform], labels: Sequence[Sequence[int]], positions: Sequence[int]
    ) -> dict[str, np.ndarray]:
        # Past a row's own length come zeros and a mask, and not more silence: a row must give
        # the same loss whatever shares its pass.
        frames = [length * _FRAMES_PER_POSITION for length in positions]
        features = np.zeros((len(sounds), self.mel_bins, max(frames)), np.float32)
        for row, sound, count in zip(features, sounds, frames, strict=True):
            row[:, :count] = log_mel(sound, self.mel_bins, count)
        inputs = {"input_features": features, **teacher_forcing(labels, self.vocabulary.start)}
        if len(set(positions)) > 1:
            inputs["audible"] = np.arange(max(positions)) < np.array(positions)[:, None]
        return inputs


def _load(clip: Example, skipped: list[Skip]) -> Waveform | None:
    try:
        sound = audio.load(clip["audio"])
    except audio.UndecodableError as error:
        reason = f"it cannot be decoded ({error})"
    else:
        # Part of a sentence under its whole transcript would teach the model to invent.
        if abs(len(sound) - clip["length"]) <= _LENGTH_TOLERANCE:
            return sound[: clip["length"]]
        reason = (
            f"it decodes to {len(sound) / SAMPLE_RATE:.1f} s, "
            f"where its header gave {clip['length'] / SAMPLE_RATE:.1f} s"
        )
    skipped.append(Skip(clip["line"], clip["id"], reason))
    return None
