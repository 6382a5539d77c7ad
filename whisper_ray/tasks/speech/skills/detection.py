"""Decides whether a run learns to detect its language, or holds detection where it was.

Tuned on one language, Whisper soon names it whatever it hears, even if its token is never scored.
So its lead over other languages is measured in the base model, and becomes a ceiling.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.types import Example
from whisper_ray.tasks.base import Batch, Task

_CEILING = "language_ceiling"
_CLIPS, _WINDOWS = 32, 7
_NEW = 0.05  # a language to which the base model gives less, on average, is one that it must learn
_LEEWAY = 1.0  # over the median, since a ceiling presses the whole spread of windows under it


@dataclass(frozen=True)
class LanguageCalibration:
    task: Task
    clips: list[Example]
    may_be_new: bool

    @classmethod
    def of(cls, task: Task, training: Index, may_be_new: bool) -> "LanguageCalibration":
        return cls(task, training.some(_CLIPS), may_be_new)

    def make(self, number: int, rank: int, ranks: int) -> list[Batch]:
        """Windows as training makes them, and the same for every rank."""
        windows: list[Any] = self.task.arrange(self.clips, np.random.RandomState(0))
        spoken = [replace(window, prompt=()) for window in windows if window.has_speech]
        return [self.task.encode([window]) for window in spoken[-_WINDOWS:]]

    def measure(self, base: Any, batches: list[Batch]) -> dict[str, float]:
        objective: Any = self.task.network().objective(base)
        found = [objective.first_token(**batch.inputs) for batch in batches if batch.tokens]
        chances = [first.language.exp().item() for first in found]
        if not found or (self.may_be_new and np.mean(chances) < _NEW):
            return {}
        usual = float(np.median([first.lead.item() for first in found]))
        # Rounded, so that the same run on other hardware most likely gets the same.
        return {_CEILING: round(2 * usual) / 2 + _LEEWAY}

    def network_with(self, measured: Mapping[str, float]) -> Any:
        network: Any = self.task.network()
        return replace(network, language_ceiling=measured.get(_CEILING))
