"""Proposes settings. They follow from the earlier trials and the seed, so nothing is restored."""

import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from whisper_ray import process
from whisper_ray.metrics import cost
from whisper_ray.tuning.space import LARGEST_GRID, Dimension, Interval, Settings, Space
from whisper_ray.tuning.sweep_state import SweepState, Trial

_RANDOM_AT_FIRST = 5  # trials, before Optuna's model has anything to go by
_DRAWS = 100


@dataclass(frozen=True)
class Sampler:
    space: Space
    method: str
    seed: int
    usual: Settings
    """What `train` would use. If the space holds it, it goes first, as the mark to beat."""
    metric: str
    rung_metric: str

    def next(self, state: SweepState) -> Settings | None:
        """None once every point has been tried."""
        tried = [trial.config for trial in state.learning]
        tried = [self._searched(s) for s in (*tried, *(r["config"] for r in state.ruled_out))]
        return next((s for s in self._candidates(state, len(tried)) if s not in tried), None)

    def _searched(self, settings: Settings) -> Settings:
        return {key: settings[key] for key in self.space.learning}

    def _candidates(self, state: SweepState, tried: int) -> Iterator[Settings]:
        dimensions = self.space.learning
        if all(self.usual[key] in dimension for key, dimension in dimensions.items()):
            yield self._searched(self.usual)
        if self.method != "grid":
            yield from self._draws(state, seed=(self.seed * 100_003 + tried) % 2**32)
        lists = [values for values in dimensions.values() if isinstance(values, list)]
        if self.space.size <= LARGEST_GRID:  # in a larger one, the draws find a new point
            # Shuffled: in order, each trial could beat all before it, and none would be stopped.
            grid = list(product(*lists))
            random.Random(self.seed).shuffle(grid)
            yield from (dict(zip(dimensions, point, strict=True)) for point in grid)

    def _draws(self, state: SweepState, seed: int) -> Iterator[Settings]:
        process.set_log_level("optuna", logging.ERROR)
        dimensions = self.space.learning
        shapes = {key: _distribution(dimension) for key, dimension in dimensions.items()}
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_AT_FIRST, seed=seed)
            if self.method == "optuna"
            else optuna.samplers.RandomSampler(seed)
        )
        for trial in state.learning:
            params = {key: _encode(trial.config[key], d) for key, d in dimensions.items()}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=shapes, **self._told(trial))
            )
        for _ in range(_DRAWS):
            drawn = study.ask(shapes).params
            yield {key: _decode(drawn[key], dimension) for key, dimension in dimensions.items()}

    def _told(self, trial: Trial) -> dict[str, Any]:
        """Optuna ranks a pruned trial by how far it came, and one with no scores last."""
        if trial.status == "running":
            return {"state": TrialState.RUNNING}
        if trial.status == "finished":
            return {"value": cost(self.metric, trial.metrics)}
        curve = trial.curve if trial.status == "stopped" else []
        scores = {int(point["examples"]): cost(self.rung_metric, point) for point in curve}
        return {"state": TrialState.PRUNED, "intermediate_values": scores}


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, list):  # by position, since Optuna takes only some kinds of value
        return distributions.CategoricalDistribution(range(len(dimension)))
    if dimension.is_whole:
        return distributions.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return distributions.FloatDistribution(dimension.low, dimension.high, dimension.log)


def _encode(value: Any, dimension: Dimension) -> Any:
    return value if isinstance(dimension, Interval) else dimension.index(value)


def _decode(drawn: Any, dimension: Dimension) -> Any:
    return dimension.tidy(drawn) if isinstance(dimension, Interval) else dimension[drawn]
