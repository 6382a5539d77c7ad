"""Turns clips and recordings into batches to transcribe."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whisper_ray import audio
from whisper_ray.audio import Waveform
from whisper_ray.audio.mel import log_mel
from whisper_ray.audio.vad import FRAME_SAMPLES
from whisper_ray.data.clip_audio import load_sound, recover_sound, skip_of
from whisper_ray.data.types import Example, Skip
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.batching import teacher_forcing
from whisper_ray.tasks.speech.decoding.pieces import Piece, cut_at_pauses
from whisper_ray.tasks.speech.decoding.stretches import stretch_of
from whisper_ray.tasks.speech.vocabulary import FRAMES_PER_POSITION, Vocabulary
from whisper_ray.tasks.speech.windows import Capacity, prefix_of


@dataclass(frozen=True)
class InferenceBatcher:
    """A batch is clips that each fit a window, or else the pieces of one longer recording."""

    vocabulary: Vocabulary
    capacity: Capacity
    mel_bins: int
    uses_vad: bool

    def for_clips(self, clips: list[Example]) -> list[Batch]:
        skipped: list[Skip] = []
        read = [self._read(clip, skipped) for clip in clips]
        batches = self.for_sounds(clips, [decoded and decoded.sound for decoded in read])
        for batch in batches:
            for row, at in enumerate(batch.lines):
                _warn_of_losses(batch, row, read[at])
        return batches + ([Batch({}, tokens=0, examples=0, skipped=skipped)] if skipped else [])

    def for_stretch(self, clip: Example, number: int, count: int) -> Batch:
        try:
            start, decoded = stretch_of(clip, number, count, self.uses_vad)
            sound = decoded.sound if clip.get("recover") else decoded.intact()
        except audio.UndecodableError as error:
            return Batch({}, tokens=0, examples=0, skipped=[skip_of(clip, error)])
        _warn_of_losses(batch := self._of_recording(0, clip, sound, start), 0, decoded)
        return batch

    def for_sounds(self, clips: list[Example], sounds: Sequence[Waveform | None]) -> list[Batch]:
        batches, short = [], defaultdict(list)
        for at, (clip, sound) in enumerate(zip(clips, sounds, strict=True)):
            if sound is not None and len(sound) > self.capacity.samples:
                batches.append(self._of_recording(at, clip, sound, 0))
            elif sound is not None:
                short[bool(clip.get("translate"))].append((at, clip, sound))
        return batches + [self._of_clips(*zip(*group, strict=True)) for group in short.values()]

    def _read(self, clip: Example, skipped: list[Skip]) -> audio.Decoded | None:
        try:
            return (
                recover_sound(clip) if clip.get("recover") else audio.Decoded(load_sound(clip), [])
            )
        except audio.UndecodableError as error:
            skipped.append(skip_of(clip, error))
            return None

    def _of_clips(
        self, places: Sequence[int], clips: Sequence[Example], sounds: Sequence[Waveform]
    ) -> Batch:
        """Each is whole, and alone in a full window, as any runtime would have it."""
        texts = self.vocabulary.encode([clip["target"] for clip in clips])
        # What does not fit one window has no teacher-forced loss, but is still transcribed.
        labels = [
            self.vocabulary.plain_labels(self.vocabulary.prefix(*prefix_of(clip)), [tokens])
            if clip["target"] and self.capacity.holds_text(len(tokens))
            else []
            for clip, tokens in zip(clips, texts, strict=True)
        ]
        inputs = self._inputs(clips, sounds, [Piece.of(sound, self.uses_vad) for sound in sounds])
        inputs |= teacher_forcing(labels, self.vocabulary.start)
        return Batch(inputs, len(inputs["labels"]), len(clips), lines=list(places))

    def _of_recording(self, place: int, clip: Example, sound: Waveform, start: int) -> Batch:
        pieces = cut_at_pauses(sound, Piece.of(sound, self.uses_vad, start), self.capacity.samples)
        sounds = [sound[piece.start - start :][: piece.samples] for piece in pieces]
        inputs = self._inputs([clip], sounds, pieces)
        inputs["starts"] = np.array([piece.start for piece in pieces], np.int64)
        return Batch(inputs, tokens=0, examples=1, lines=[place])

    def _inputs(
        self, clips: Sequence[Example], sounds: Sequence[Waveform], pieces: Sequence[Piece]
    ) -> dict[str, np.ndarray]:
        frames = self.capacity.positions * FRAMES_PER_POSITION
        features = np.empty((len(pieces), self.mel_bins, frames), np.float32)
        speech = np.zeros((len(pieces), self.capacity.samples // FRAME_SAMPLES + 2), np.float32)
        for at, (sound, piece) in enumerate(zip(sounds, pieces, strict=True)):
            features[at] = log_mel(sound, self.mel_bins, frames)
            speech[at, : len(piece.speech)] = piece.speech
        prefixes = [self.vocabulary.prefix(*prefix_of(clip)) for clip in clips]
        return {
            "input_features": features,
            "speech": speech,
            "samples": np.array([piece.samples for piece in pieces], np.int64),
            "prefixes": np.array(prefixes, np.int64),
        }


def is_of_a_recording(inputs: Mapping[str, Any]) -> bool:
    return "starts" in inputs


def pieces_in(inputs: Mapping[str, Any]) -> list[Piece]:
    """From a batch's tensors."""
    samples, speech = inputs["samples"].tolist(), inputs["speech"].cpu().numpy()
    starts = inputs["starts"].tolist() if is_of_a_recording(inputs) else [0] * len(samples)
    return [Piece(*row).between(0, row[1]) for row in zip(starts, samples, speech, strict=True)]


def _warn_of_losses(batch: Batch, row: int, decoded: audio.Decoded | None) -> None:
    if decoded and decoded.losses:
        batch.warn(row, f"Words may be missing: {audio.describe(decoded.losses)}.")
