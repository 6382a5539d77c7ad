"""Decodes clips, and turns them into the features and labels of a pass."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whisper_ray import audio
from whisper_ray.audio import Waveform
from whisper_ray.audio.mel import HOP_SAMPLES, log_mel
from whisper_ray.data.clip_audio import load_sound, recover_sound
from whisper_ray.data.types import Example, Skip
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.speech.augment import Augmenter
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, Segment, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, Window

_FRAMES_PER_POSITION = SAMPLES_PER_POSITION // HOP_SAMPLES


@dataclass(frozen=True)
class Batcher:
    vocabulary: Vocabulary
    capacity: Capacity
    mel_bins: int
    augmenter: Augmenter

    def for_training(self, windows: Sequence[Window]) -> Batch:
        skipped: list[Skip] = []
        rendered = [(*self._render(window, skipped), window) for window in windows]
        if not (heard := [(waveform, labels, w) for waveform, labels, w in rendered if labels]):
            idle = self._inputs([np.zeros(0, np.float32)], [[self.vocabulary.end]], [1])
            return Batch(idle, tokens=0, examples=0, skipped=skipped)
        waveforms, labels, kept = zip(*heard, strict=True)
        inputs = self._inputs(waveforms, labels, [window.source_length for window in kept])
        for features, window in zip(inputs["input_features"], kept, strict=True):
            self.augmenter.mask(features, window.examples, window.starts)
        examples = sum(len(window.examples) for window in windows) - len(skipped)
        return Batch(inputs, len(inputs["labels"]), examples, skipped)

    def _render(self, window: Window, skipped: list[Skip]) -> tuple[Waveform, list[int]]:
        """A clip that cannot be decoded leaves silence, and no words."""
        waveform = np.zeros(window.source_length * SAMPLES_PER_POSITION, np.float32)
        segments, end = [], 0
        for clip, start in zip(window.examples, window.starts, strict=True):
            if (sound := self._load(clip, skipped)) is not None:
                waveform[start : (end := start + len(sound))] = sound
                segments += self._segments(clip, start, end)
        if not segments:
            return waveform, []

        unfinished_at = None
        if window.overhang and (sound := self._load(window.overhang[0], [])) is not None:
            unfinished_at = window.overhang[1]
            waveform = np.concatenate([waveform[:unfinished_at], sound])[: len(waveform)]
        else:
            waveform = waveform[:end]  # the rest needs no transform
        prompt = self._prompt(window.examples[0])
        if window.timestamps:
            return waveform, self.vocabulary.timed_labels(prompt, segments, unfinished_at)
        return waveform, self.vocabulary.plain_labels(prompt, [s.tokens for s in segments])

    def _segments(self, clip: Example, start: int, end: int) -> list[Segment]:
        cues = clip.get("cues") or [{"start": 0, "end": end - start, "text": clip["target"]}]
        texts, pace = (
            self.vocabulary.encode([cue["text"] for cue in cues]),
            cues[-1]["end"] / (end - start),
        )
        return [
            Segment(start + round(cue["start"] / pace), start + round(cue["end"] / pace), tokens)
            for cue, tokens in zip(cues, texts, strict=True)
        ]

    def _prompt(self, clip: Example) -> list[int]:
        return self.vocabulary.prompt(clip["language"], bool(clip.get("translate")))

    def _load(self, clip: Example, skipped: list[Skip]) -> Waveform | None:
        try:
            return self.augmenter.apply(load_sound(clip.get("as_recorded") or clip), clip)
        except audio.UndecodableError as error:
            skipped.append(_skip(clip, error))
            return None

    def _recover(self, clip: Example, skipped: list[Skip]) -> tuple[Waveform | None, str]:
        """With a warning, if any of its sound is lost."""
        if not clip.get("recover"):
            return self._load(clip, skipped), ""
        try:
            sound, losses = recover_sound(clip)
        except audio.UndecodableError as error:
            skipped.append(_skip(clip, error))
            return None, ""
        return sound, f"Words may be missing: {audio.describe(losses)}." if losses else ""

    def for_evaluation(self, clips: list[Example]) -> list[Batch]:
        """As at inference: each clip alone in a full window, and a longer recording whole."""
        skipped: list[Skip] = []
        read = [self._recover(clip, skipped) for clip in clips]
        batches = self.for_sounds(clips, [sound for sound, _ in read])
        for batch in batches:
            warnings = enumerate(read[at][1] for at in batch.lines)
            batch.warnings.update((row, text) for row, text in warnings if text)
        return batches + ([Batch({}, tokens=0, examples=0, skipped=skipped)] if skipped else [])

    def for_sounds(self, clips: list[Example], sounds: Sequence[Waveform | None]) -> list[Batch]:
        groups: dict[object, list[tuple[int, Example, Waveform]]] = defaultdict(list)
        for at, (clip, sound) in enumerate(zip(clips, sounds, strict=True)):
            if sound is not None:
                is_long = len(sound) > self.capacity.samples
                groups[is_long and at + 1, bool(clip.get("translate"))].append((at, clip, sound))
        return [self._evaluation_batch(*zip(*group, strict=True)) for group in groups.values()]

    def _evaluation_batch(
        self, places: Sequence[int], clips: Sequence[Example], sounds: Sequence[Waveform]
    ) -> Batch:
        samples = max(self.capacity.samples, *map(len, sounds))
        texts = self.vocabulary.encode([clip["target"] for clip in clips])
        # What does not fit one window has no teacher-forced loss, but is still transcribed.
        labels = [
            self.vocabulary.plain_labels(self._prompt(clip), [tokens])
            if clip["target"]
            and samples == self.capacity.samples
            and self.capacity.holds_text(len(tokens))
            else []
            for clip, tokens in zip(clips, texts, strict=True)
        ]
        positions = [math.ceil(samples / SAMPLES_PER_POSITION)] * len(clips)
        prompts = np.array(list(map(self._prompt, clips)), np.int64)
        inputs = self._inputs(sounds, labels, positions) | {"prompts": prompts}
        inputs["samples"] = np.array(list(map(len, sounds)))
        return Batch(inputs, len(inputs["labels"]), len(clips), lines=list(places))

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


def _skip(clip: Example, error: audio.UndecodableError) -> Skip:
    return Skip(clip["line"], clip["id"], f"it cannot be decoded ({error})", clip.get("file") or "")
