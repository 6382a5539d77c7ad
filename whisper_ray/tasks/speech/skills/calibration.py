"""What a run learns of the base model, from one pass over a few of its own windows.

Tuned on one language, Whisper soon names it whatever it hears, even if its token is never scored.
So its lead over other languages is measured here, and becomes a ceiling, as does that of its
rivals. The same pass gives the directions of `projection.py`.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whisper_ray.data.index import Index
from whisper_ray.data.types import Example
from whisper_ray.tasks.base import Batch, Measured, Task

# Over the median, since a ceiling presses the whole spread of windows under it.
_LEEWAYS = {"language_ceiling": 1.0, "rival_ceiling": 0.5}
# Clips. So short a run would end before it had recovered from that, so it starts from the highest.
_SMALL_CORPUS = 64
_PROJECTED_RATE = 5  # times the run's, since a projected step changes a layer's output far less
_CLIPS, _WINDOWS, _ROWS_TRIED = 32, 7, 1000
_NEW = 0.05  # a language to which the base model gives less, on average, is one that it must learn


@dataclass(frozen=True)
class SpeechCalibration:
    task: Task
    clips: list[Example]
    holds_language: bool
    may_be_new: bool
    quantile: float
    """Of the windows' leads, from which the ceilings are set."""

    @classmethod
    def of(cls, task: Task, training: Index, holds_language: bool) -> "SpeechCalibration":
        spoken = [clip for clip in training.some(_ROWS_TRIED) if clip["target"]]
        clips = spoken[:_CLIPS] or training.some(1)
        quantile = 1.0 if len(training) <= _SMALL_CORPUS else 0.5
        return cls(task, clips, holds_language, task.spec.skills.language == "auto", quantile)

    def make(self, number: int, rank: int, ranks: int) -> list[Batch]:
        """Windows as training makes them, and the same for every rank."""
        windows: list[Any] = self.task.arrange(self.clips, np.random.RandomState(0))
        spoken = [replace(window, prompt=()) for window in windows if window.has_speech]
        return [self.task.encode(spoken[-_WINDOWS:])]

    def measure(self, base: Any, batches: list[Batch]) -> Measured:
        from whisper_ray.tasks.speech.skills.projection import measuring_directions

        (batch,), projects = batches, self.task.trainable(self.task.spec).projects
        if not batch.tokens:
            return Measured()
        objective: Any = self.task.network().objective(base)
        measuring: Any = measuring_directions(base) if projects else nullcontext({})
        with measuring as directions:
            hidden = objective.read(**batch.inputs)
        rates = {f"{name}.weight": _PROJECTED_RATE for name in directions}
        counters = self._ceilings(objective, hidden, batch) if self.holds_language else {}
        return Measured(counters, directions, rates)

    def _ceilings(self, objective: Any, hidden: Any, batch: Batch) -> dict[str, float]:
        inputs = (batch.inputs[name] for name in ("languages", "first_tokens"))
        first = objective.loss.first_token(hidden, *inputs)
        if self.may_be_new and first.language.exp().mean() < _NEW:
            return {}
        # Rounded, so that the same run on other hardware most likely gets the same.
        leads = ((2 * first.leads.quantile(self.quantile, 1)).round() / 2).tolist()
        return {name: at + up for (name, up), at in zip(_LEEWAYS.items(), leads, strict=True)}

    def network_with(self, measured: Measured) -> Any:
        network: Any = self.task.network()
        ceilings = [measured.counters[name] for name in _LEEWAYS if name in measured.counters]
        return replace(network, ceilings=ceilings, directions=measured.tensors)
