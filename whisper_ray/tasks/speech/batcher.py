"""Decodes a pass's clips, and turns its windows into features and labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from whisper_ray import audio
from whisper_ray.audio.edges import sound_edges
from whisper_ray.audio.mel import log_mel
from whisper_ray.config.schema import SkillsConfig
from whisper_ray.data.clip_audio import load_sound, skip_of
from whisper_ray.data.types import Example, Skip
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech import labels
from whisper_ray.tasks.speech.augment import Augmenter
from whisper_ray.tasks.speech.labels import Labels
from whisper_ray.tasks.speech.skills import placing
from whisper_ray.tasks.speech.skills.additions import HINT_TOKENS
from whisper_ray.tasks.speech.skills.placing import Placed, Speech
from whisper_ray.tasks.speech.varlen import inputs as varlen
from whisper_ray.tasks.speech.vocabulary import (
    FRAMES_PER_POSITION,
    SAMPLES_PER_POSITION,
    Segment,
    Vocabulary,
)
from whisper_ray.tasks.speech.windows import Capacity, Window

_HINTED = 0.3  # of the prompts, or the model would learn that a prompt never helps


class _Rendered(NamedTuple):
    placed: Placed
    clips: list[Example]
    labels: Labels


@dataclass(frozen=True)
class Batcher:
    vocabulary: Vocabulary
    capacity: Capacity
    mel_bins: int
    augmenter: Augmenter
    skills: SkillsConfig

    def encode(self, windows: Sequence[Window]) -> Batch:
        skipped: list[Skip] = []
        rows = list(filter(None, (self._render(window, skipped) for window in windows)))
        if not rows:
            nothing = Placed(np.zeros(0, np.float32), SAMPLES_PER_POSITION, [])
            idle = Labels([self.vocabulary.start], [(0, self.vocabulary.end)])
            return Batch(self._inputs([_Rendered(nothing, [], idle)]), 0, 0, skipped)
        inputs = self._inputs(rows)
        examples = sum(len(window.examples) for window in windows) - len(skipped)
        return Batch(inputs, len(inputs["labels"]), examples, skipped)

    def _render(self, window: Window, skipped: list[Skip]) -> _Rendered | None:
        """A clip that cannot be decoded leaves no words."""
        random, samples = RandomState(window.seed or 0), window.source_length * SAMPLES_PER_POSITION
        if not window.examples:
            placed = placing.no_speech(samples, random)
            return _Rendered(placed, [], self._labels(window, placed, [], random))
        loaded = [self._load(clip, skipped) for clip in window.examples]
        clips = [clip for clip, speech in zip(window.examples, loaded, strict=True) if speech]
        if not clips:
            return None
        overhang = self._load(window.overhang[0], []) if window.overhang else None
        if self.skills.trim:
            may_shrink = samples < self.capacity.samples
            placed = placing.place([*filter(None, loaded)], overhang, samples, may_shrink, random)
            if random.random_sample() < self.skills.noise:
                placed = placing.with_noise(placed, random)
        else:
            placed = _as_arranged(window, loaded, overhang)
        return _Rendered(placed, clips, self._labels(window, placed, clips, random))

    def _load(self, clip: Example, skipped: list[Skip]) -> Speech | None:
        try:
            recorded = load_sound(clip.get("as_recorded") or clip)
        except audio.UndecodableError as error:
            skipped.append(skip_of(clip, error))
            return None
        sound = self.augmenter.apply(recorded, clip)
        if not (self.skills.trim and clip["target"]) or clip.get("cues"):  # those have their times
            return Speech(sound, 0, len(sound))
        start, end = sound_edges(recorded)  # before any noise hides them
        return Speech(sound, start * len(sound) // len(recorded), end * len(sound) // len(recorded))

    def _labels(
        self, window: Window, placed: Placed, clips: list[Example], random: RandomState
    ) -> Labels:
        vocabulary, prompt = self.vocabulary, self._prompt(window, clips, random)
        language, translates = window.prefix
        if not window.has_speech:  # its rows need name no language
            prefix = vocabulary.prefix(language, translates) if language else []
            return labels.for_no_speech(vocabulary, prompt, prefix, window.timestamps)
        prefix, spans = vocabulary.prefix(language, translates), placed.spans
        segments = [s for c, span in zip(clips, spans, strict=True) for s in self._cues(c, *span)]
        if window.timestamps:
            written = vocabulary.timed_labels(prefix, segments, placed.unfinished_at)
        else:
            written = vocabulary.plain_labels(prefix, [segment.tokens for segment in segments])
        return labels.for_speech(vocabulary, prompt, written, self.skills.language != "learn")

    def _prompt(self, window: Window, clips: list[Example], random: RandomState) -> list[int]:
        if not window.prompt:
            return []
        texts = self.vocabulary.encode([clip["target"] for clip in window.prompt])
        words = [word for clip in clips for word in clip["target"].split()]
        if words and random.random_sample() < _HINTED:
            (hint,) = self.vocabulary.encode([max(words, key=len)])
            texts.insert(random.randint(len(texts) + 1), hint * (len(hint) <= HINT_TOKENS))
        return [token for tokens in texts for token in tokens]

    def _cues(self, clip: Example, start: int, end: int) -> list[Segment]:
        cues = clip.get("cues") or [{"start": 0, "end": end - start, "text": clip["target"]}]
        texts = self.vocabulary.encode([cue["text"] for cue in cues])
        pace = cues[-1]["end"] / (end - start)
        return [
            Segment(start + round(cue["start"] / pace), start + round(cue["end"] / pace), tokens)
            for cue, tokens in zip(cues, texts, strict=True)
        ]

    def _inputs(self, rows: Sequence[_Rendered]) -> dict[str, np.ndarray]:
        first_tokens = [*self.vocabulary.languages.values(), self.vocabulary.no_speech]
        heard = varlen.of_features([self._features(row) for row in rows])
        return heard | varlen.of_labels([row.labels for row in rows], first_tokens)

    def _features(self, row: _Rendered) -> np.ndarray:
        frames = math.ceil(row.placed.samples / SAMPLES_PER_POSITION) * FRAMES_PER_POSITION
        features = log_mel(row.placed.sound, self.mel_bins, frames)
        spans = zip(row.clips, row.placed.spans, strict=True)
        self.augmenter.mask(features, ((clip, *span) for clip, span in spans))
        return features


def _as_arranged(window: Window, loaded: list[Speech | None], overhang: Speech | None) -> Placed:
    """Each whole file where the schedule put it, and silence for one that is lost."""
    samples, spans = window.source_length * SAMPLES_PER_POSITION, []
    sound = np.zeros(samples, np.float32)
    for speech, start in zip(loaded, window.starts, strict=True):
        if speech:
            sound[start : (end := start + len(speech.sound))] = speech.sound
            spans.append((start, end))
    if not (overhang and window.overhang):
        return Placed(sound[:end], samples, spans)  # the rest needs no transform
    at = window.overhang[1]
    return Placed(np.concatenate([sound[:at], overhang.sound])[:samples], samples, spans, at)
