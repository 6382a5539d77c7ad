"""Which evaluation is the best so far, and whether the run has stopped gaining."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from whisper_ray.metrics import cost


@dataclass(frozen=True)
class ScoreHistory:
    """The workers and the driver each keep one, from the same scores."""

    metric: str
    patience: int | None = None
    scores: Mapping[int, float] = field(default_factory=dict)
    """By step. The base model takes no part."""

    def with_scores(self, step: int, metrics: Mapping[str, float | None]) -> "ScoreHistory":
        score = metrics.get(self.metric)
        return replace(self, scores={**self.scores, step: math.nan if score is None else score})

    @property
    def best(self) -> int | None:
        """Of equals the latest, which has trained longer: a score may rest at zero for hours."""
        return max(self.scores, key=lambda step: (self._merit(step), step), default=None)

    @property
    def out_of_patience(self) -> bool:
        if not self.patience or not self.scores:
            return False
        last_gain = max(sorted(self.scores), key=self._merit)
        return sum(step > last_gain for step in self.scores) >= self.patience

    def _merit(self, step: int) -> float:
        return -cost(self.metric, {self.metric: self.scores[step]})
