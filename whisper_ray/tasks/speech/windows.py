"""Lays the clips of one update out in Whisper's windows, from their lengths alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import SpeechConfig
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.data.types import Example, Row
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION

PAUSE_SAMPLES = SAMPLE_RATE // 4  # after each clip, where the window has room
_WHOLE_ONE_IN = 3  # windows stay whole, or the model would forget long audio
_WORTH_CROPPING = 0.85  # of a window: one that is fuller stays whole
_LEFT_BY_TRIMMING = 0.8  # of a cropped window, usually


@dataclass(frozen=True)
class Capacity:
    samples: int = 30 * SAMPLE_RATE
    tokens: int = 448
    frame_tokens: int = 5  # start, language, task, no-timestamps and end

    @property
    def positions(self) -> int:
        return self.samples // SAMPLES_PER_POSITION

    def holds_text(self, tokens: int) -> bool:
        return tokens + self.frame_tokens <= self.tokens

    def holds(self, clips: Sequence[Example]) -> bool:
        """With timestamps: two a clip, and one for an unfinished clip where no-timestamps was."""
        fits_audio = _sound(clips) <= self.samples
        return fits_audio and self.holds_text(sum(clip["tokens"] + 2 for clip in clips))


@dataclass(frozen=True)
class Window(Row):
    starts: Sequence[int]
    """The sample at which each clip begins."""
    timestamps: bool
    overhang: tuple[Example, int] | None
    """A clip that begins at this sample and is cut off by the window's end. It is not scored."""
    prefix: tuple[str, bool]
    """Its language, and whether it is translated."""
    prompt: Sequence[Example] = ()
    """Clips whose text comes before it."""
    seed: int | None = None
    """Of what `skills` draws as it is rendered."""

    @property
    def cost(self) -> float:
        """In a small model, attention grows to a third of a window's time, and the head is dear."""
        shrinks = (
            self.seed is not None and self.examples and self.source_length < Capacity().positions
        )
        positions = self.source_length * (_LEFT_BY_TRIMMING if shrinks else 1)
        return positions * (1 + positions / 2500) + 2.5 * self.target_length

    @property
    def has_speech(self) -> bool:
        return any(clip["target"] for clip in self.examples)


def arrange_windows(
    clips: list[Example], speech: SpeechConfig, capacity: Capacity, random: np.random.RandomState
) -> list[Window]:
    packs = speech.layout in ("auto", "pack")
    # At inference a clip is followed by silence, so now and then one is in training too.
    alone = int(random.random_sample() < speech.lone) if packs else len(clips)
    crop = False if speech.crop == "auto" or not packs else speech.crop
    rooms = [([clip], capacity.samples) for clip in clips[:alone]]
    rooms += _rooms(_pack(clips[alone:], capacity), capacity, crop)
    windows = []
    for group, samples in rooms:
        group = [group[at] for at in random.permutation(len(group))]
        timestamps = random.random_sample() < speech.timestamps and capacity.holds(group)
        pause = min(PAUSE_SAMPLES, (samples - _sound(group)) // len(group))
        *starts, end = np.cumsum([0] + [clip["length"] + pause for clip in group]).tolist()
        samples = end if speech.layout == "trim" else samples
        overhangs = packs and timestamps and samples == capacity.samples
        tokens = sum(clip["tokens"] + 2 * timestamps for clip in group)
        windows.append(
            Window(
                examples=group,
                source_length=math.ceil(samples / SAMPLES_PER_POSITION),
                target_length=capacity.frame_tokens + tokens,
                starts=starts,
                timestamps=timestamps,
                overhang=_overhang(clips, group, end, capacity) if overhangs else None,
                prefix=prefix_of(group[0]),
            )
        )
    return windows


def _rooms(
    groups: list[list[Example]], capacity: Capacity, crop: bool | int
) -> list[tuple[list[Example], int]]:
    """Each window's clips and samples. Attention costs the square of a window's length."""
    if not crop:
        return [(group, capacity.samples) for group in groups]
    whole = 1 if crop is True else max(1, len(groups) // _WHOLE_ONE_IN)
    rooms, rest = [(group, capacity.samples) for group in groups[:whole]], groups[whole:]
    longest = capacity.samples
    if crop is not True:
        longest = min(longest, crop * SAMPLE_RATE)
        rest = _pack([clip for group in rest for clip in group], replace(capacity, samples=longest))
    for group in rest:
        end = min(_sound(group) + len(group) * PAUSE_SAMPLES, max(longest, _sound(group)))
        end = end if end < _WORTH_CROPPING * capacity.samples else capacity.samples
        rooms.append((group, min(capacity.samples, math.ceil(end / SAMPLE_RATE) * SAMPLE_RATE)))
    return rooms


def _sound(clips: Sequence[Example]) -> int:
    return sum(clip["length"] for clip in clips)


def window_fill(
    index: Index, speech: SpeechConfig, spec: ScheduleSpec, sampled: int = 4096
) -> float:
    """The share of the encoder's work that is spent on sound, at this batch size."""
    schedule = Schedule.of(index, spec)
    sound = room = 0
    for step in range(
        1, min(schedule.steps_per_epoch, math.ceil(sampled / schedule.batch_size)) + 1
    ):
        clips = index.examples(schedule.examples(step))
        windows = arrange_windows(clips, speech, Capacity(), schedule.random(step))
        sound += _sound(clips)
        room += sum(window.source_length for window in windows) * SAMPLES_PER_POSITION
    return sound / room


def prefix_of(clip: Example) -> tuple[str, bool]:
    return clip["language"], bool(clip.get("translate"))


def kind_of(clip: Example) -> tuple[str, bool, bool]:
    """Clips share a window only if this is the same."""
    return *prefix_of(clip), clip["target"] != ""


def _pack(clips: list[Example], capacity: Capacity) -> list[list[Example]]:
    """First fit, longest first."""
    groups: list[list[Example]] = []
    # Arrays, because an update for hundreds of cards has thousands of windows to look through.
    samples, tokens, kinds = np.zeros((3, len(clips)), np.int32)
    numbers: dict[object, int] = {}
    for clip in sorted(clips, key=lambda clip: -clip["length"]):
        kind, count = numbers.setdefault(kind_of(clip), len(numbers)), len(groups)
        length, text = clip["length"], clip["tokens"] + 2
        fits = (samples[:count] >= length) & (tokens[:count] >= text) & (kinds[:count] == kind)
        if not count or not fits[at := int(fits.argmax())]:
            groups.append([])
            at = count
            samples[at], tokens[at] = capacity.samples, capacity.tokens - capacity.frame_tokens
            kinds[at] = kind
        groups[at].append(clip)
        samples[at] -= length
        tokens[at] -= text
    return groups


def _overhang(
    clips: list[Example], group: list[Example], start: int, capacity: Capacity
) -> tuple[Example, int] | None:
    """Long audio is decoded in windows that end in mid-sentence, so training must show some."""
    for clip in clips if start < capacity.samples else ():
        # By a fifth at least, so that the cut is seldom in the silence after its last word.
        is_cut = capacity.samples < start + clip["length"] * 0.8
        if is_cut and kind_of(clip) == kind_of(group[0]) and clip not in group:
            return clip, start
    return None
