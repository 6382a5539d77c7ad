"""Made-up clips, and our passes over them, for benchmarks that may download nothing."""

from collections.abc import Sequence

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import SpeechConfig
from whisper_ray.config.schema import SkillsConfig
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.labels import Labels
from whisper_ray.tasks.speech.skills.additions import with_skills
from whisper_ray.tasks.speech.varlen import inputs as varlen
from whisper_ray.tasks.speech.windows import Capacity, Window, arrange_windows

_TOKENS_A_SECOND, _VOCABULARY = 5, 50_000


def made_up_clips(count: int, mean_seconds: float, random: np.random.RandomState) -> list[dict]:
    """Their lengths are spread about as Common Voice's are."""
    seconds = random.gamma(6, mean_seconds / 6, count).clip(0.5, 30)
    return [
        {
            "length": int(length * SAMPLE_RATE),
            "tokens": round(length * _TOKENS_A_SECOND) + 1,
            "language": "en",
            "target": f"clip {number}",
        }
        for number, length in enumerate(seconds)
    ]


def our_windows(clips: list[dict], random: np.random.RandomState) -> list[Window]:
    """As the defaults lay them out, with prompts and windows of no speech, but none trimmed."""
    windows = arrange_windows(clips, SpeechConfig(crop=10), Capacity(), random)
    return with_skills(windows, SkillsConfig(), Capacity(), random)


def random_pass(windows: Sequence[Window], noise: np.ndarray) -> Batch:
    """`noise` has the shape of a whole window's features. Each window has its own part of it."""
    features, rows = [], []
    for window in windows:
        random = np.random.RandomState(window.seed)
        features.append(np.roll(noise, random.randint(3000), 1)[:, : 2 * window.source_length])
        read, wanted = random.randint(_VOCABULARY, size=(2, window.target_length)).tolist()
        rows.append(Labels(read, list(enumerate(wanted))))
    inputs = varlen.of_features(features) | varlen.of_labels(rows, ())
    return Batch(inputs, len(inputs["labels"]), sum(len(window.examples) for window in windows))
