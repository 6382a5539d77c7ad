"""Decides whether a run learns to detect its language, or holds detection where it was.

Tuned on one language, Whisper soon names it whatever it hears, even if the language's token is never
scored. So the base model's odds for it are measured on a few windows, and become a ceiling.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.types import Example
from whisper_ray.tasks.base import Batch, Task

_CLIPS, _WINDOWS = 32, 7
_NEW = 0.05  # a language to which the base model gives less, on average, is one that it must learn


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

    def network_for(self, base: Any, batches: list[Batch]) -> Any:
        network: Any = self.task.network()
        objective = network.objective(base)
        odds = np.array([objective.language_odds(**b.inputs).item() for b in batches if b.tokens])
        if not len(odds) or (self.may_be_new and np.mean(1 / (1 + np.exp(-odds))) < _NEW):
            return network
        # Rounded, so that a run which goes on elsewhere is most unlikely to get another.
        return replace(network, language_ceiling=round(2 * float(np.median(odds))) / 2)
