"""Adds prompts and windows with no speech to an update, from its clips' lengths alone."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.random import RandomState

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config.schema import SkillsConfig
from whisper_ray.data.types import Example
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION
from whisper_ray.tasks.speech.windows import Capacity, Window, kind_of

HINT_TOKENS = 8  # kept free in a prompt, for a word of the window's own

_MOST_CLIPS_IN_A_PROMPT = 3
_MOST_BEFORE_A_WHOLE_WINDOW = 12  # on long audio, a runtime gives it all of the last window's text
_WHOLE_SHARE = 0.15  # of the windows with no speech, where windows are cropped
_SHORT_SECONDS = (2, 7)


def with_skills(
    windows: list[Window], skills: SkillsConfig, capacity: Capacity, random: RandomState
) -> list[Window]:
    if not skills.keep:
        return windows
    count = int(skills.no_speech * len(windows) + random.random_sample())
    is_cropped = any(w.source_length < capacity.positions for w in windows)
    likes = (windows[at] for at in random.randint(len(windows), size=count))
    silent = [_without_speech(like, is_cropped, capacity, random) for like in likes]
    clips = [clip for window in windows for clip in window.examples]
    return [
        replace(
            _prompted(window, clips, capacity, random)
            if random.random_sample() < skills.prompts
            else window,
            seed=random.randint(2**31),
        )
        for window in windows + silent
    ]


def _without_speech(
    like: Window, is_cropped: bool, capacity: Capacity, random: RandomState
) -> Window:
    """In a language that is trained. Any other's token would come to mean silence."""
    positions = capacity.positions
    if is_cropped and random.random_sample() > _WHOLE_SHARE:
        short = random.randint(*_SHORT_SECONDS) * SAMPLE_RATE // SAMPLES_PER_POSITION
        positions = min(positions, short)
    return Window((), positions, capacity.frame_tokens, (), like.timestamps, None, like.prefix)


def _said_before(window: Window) -> list[Example]:
    """What really came before the window's first clip, where its corpus tells."""
    return list(window.examples[0].get("previous") or ()) if window.examples else []


def _prompted(
    window: Window, clips: Sequence[Example], capacity: Capacity, random: RandomState
) -> Window:
    tokens, chosen = 1 + HINT_TOKENS, list[Example]()
    room = min(capacity.tokens // 2, capacity.tokens - window.target_length)
    own = {clip["target"] for clip in window.examples}
    is_whole = window.source_length == capacity.positions
    wanted = 1 + random.randint(
        _MOST_BEFORE_A_WHOLE_WINDOW if is_whole else _MOST_CLIPS_IN_A_PROMPT
    )
    others = [clips[at] for at in random.randint(len(clips), size=4 * wanted)]
    for said in reversed(_said_before(window)):
        if tokens + said["tokens"] > room:
            break
        chosen, others, tokens = [said, *chosen], [], tokens + said["tokens"]
    for clip in others:
        is_alike = kind_of(clip) == (*window.prefix, True) and clip["target"] not in own
        if is_alike and tokens + clip["tokens"] <= room and len(chosen) < wanted:
            chosen.append(clip)
            own.add(clip["target"])
            tokens += clip["tokens"]
    if not chosen:
        return window
    return replace(window, prompt=chosen, target_length=window.target_length + tokens)
