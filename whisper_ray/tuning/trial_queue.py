"""Decides which trial runs next, and notes each result. It knows nothing of Ray Tune."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

from whisper_ray.config.sources import settings_of
from whisper_ray.errors import UserError, counted
from whisper_ray.metrics import show_score
from whisper_ray.planner.hardware import Hardware
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.tracking import tracking_uri
from whisper_ray.tuning.ranking import settings_line
from whisper_ray.tuning.sampler import Sampler
from whisper_ray.tuning.space import Settings
from whisper_ray.tuning.sweep_state import SweepState, Trial
from whisper_ray.tuning.trial_planner import PlannedTrial, TrialPlanner

_USUAL_TRIALS = 12
_MOST_RULED_OUT = 50
_MOST_FAILURES_IN_A_ROW = 3  # then the fault is not in their settings
_TIMED_S, _TIMED_UPDATES = 3.0, (2, 100)


class TrialQueue:
    def __init__(
        self,
        planner: TrialPlanner,
        state: SweepState,
        terminal: Terminal,
        check_lock: Callable[[], None],
    ) -> None:
        self.settings, self.planner, self.state = planner.base.tune, planner, state
        self._terminal, self._check_lock = terminal, check_lock
        settings, space = self.settings, planner.space
        wanted = settings.trials or (space.size if settings.search == "grid" else _USUAL_TRIALS)
        self.budget = int(min(wanted, space.size))
        usual = settings_of(planner.usual)
        metrics = planner.metric, planner.rung_metric
        self._sampler = Sampler(space, settings.search, usual["train.seed"], usual, *metrics)
        self._started = time.monotonic() - state.seconds
        self._failures, self._scoring_base = 0, dict[str, int]()
        self.active: set[int] = set()
        # What made a trial fail, or kept it from fitting, may have been mended.
        state.ruled_out.clear()
        for trial in state.trials:
            if trial.status == "failed":
                trial.status, trial.reason, trial.curve = "running", None, []

    @property
    def is_out_of_time(self) -> bool:
        """A sweep always goes on until one trial has finished."""
        minutes = self.settings.minutes
        is_late = minutes and time.monotonic() - self._started > 60 * minutes
        return bool(is_late and self.state.winner(self.planner.metric))

    def has_work(self) -> bool:
        unfinished = any(trial.status == "running" for trial in self.state.trials)
        return unfinished or self._propose() is not None

    def next(self, hardware: Hardware) -> tuple[Trial, PlannedTrial] | None:
        """None if there is nothing to start now. Timing trials run last, and alone."""
        state = self.state
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            return None
        if any(state.trials[number].kind == "speed" for number in self.active):
            return None
        waiting = (t for t in state.trials if t.status == "running" and t.number not in self.active)
        while trial := next(waiting, None) or self._propose():
            try:
                planned = self._plan(trial, hardware)
            except UserError as error:
                self._rule_out(trial, str(error))
                continue
            if trial.number == len(state.trials):
                state.trials.append(trial)
            self.active.add(trial.number)
            self.save()
            self._terminal.say(f"Trial {trial.number}: {settings_line(trial.config)}")
            return trial, planned
        return None

    def _propose(self) -> Trial | None:
        state, speed = self.state, self.planner.space.speed
        has_room = len(state.learning) < self.budget and len(state.ruled_out) < _MOST_RULED_OUT
        if (
            has_room
            and not self.is_out_of_time
            and (settings := self._sampler.next(state)) is not None
        ):
            return Trial(len(state.trials), settings)
        if self.active or not speed or not (winner := state.winner(self.planner.metric)):
            return None
        tried = [t.config for t in state.trials if t.kind == "speed"]
        tried += [ruled["config"] for ruled in state.ruled_out]
        layouts = (dict(zip(speed, values, strict=True)) for values in product(*speed.values()))
        untried = (s for layout in layouts if (s := winner.config | layout) not in tried)
        settings = next(untried, None)
        return None if settings is None else Trial(len(state.trials), settings, "speed")

    def _plan(self, trial: Trial, hardware: Hardware) -> PlannedTrial:
        folder, winner = self.state.folder_of(trial), self.state.winner(self.planner.metric)
        more: Settings = {
            "mlflow.uri": tracking_uri(self.planner.base.mlflow.uri, self.state.folder),
            "mlflow.log_model": False,  # only the winner's, once it is known
            "mlflow.register_as": None,
            "eval.keep_best": True,
            "checkpoint.keep": int(trial.kind == "learning"),
            "skills.probe": self.planner.base.skills.probe and trial.kind == "learning",
        } | self._first_choices(trial, hardware)
        if trial.kind == "learning":
            planned = self.planner.plan(trial.config, folder, hardware, more)
            trial.config |= {key: planned.job.settings[key] for key in self.planner.space.speed}
            trial.examples_planned = planned.examples
            key = self.planner.baseline_key(trial.config)
            is_scored = key in self.state.baselines or self._scoring_base.get(key) in self.active
            if not is_scored:
                self._scoring_base[key] = trial.number
            return replace(planned, job=replace(planned.job, has_baseline=is_scored))
        assert winner and winner.examples_per_second
        batch_size = self.planner.config_of(trial.config).train.batch_size
        fewest, most = _TIMED_UPDATES
        timed = min(
            max(math.ceil(_TIMED_S * winner.examples_per_second / batch_size), fewest), most
        )
        more |= {"train.max_steps": timed + 2, "eval.at": None, "eval.patience": None}
        planned = self.planner.plan(trial.config, folder, hardware, more)
        return replace(planned, job=replace(planned.job, evaluation=None, pauses=(timed + 1,)))

    def _first_choices(self, trial: Trial, hardware: Hardware) -> Settings:
        """Trials compare only if trained alike, and `auto` depends on hardware and release."""
        left, chosen = self.planner.left_to_auto(trial.config), dict[str, Any]()
        for earlier in self.state.trials if left else ():
            shared = left & self.planner.left_to_auto(earlier.config) - chosen.keys()
            if shared and (record := self.state.folder_of(earlier).read_record()):
                chosen |= {key: record["identity"][key] for key in shared}
        if chosen.get("train.precision", "") not in hardware.precisions:
            chosen.pop("train.precision", None)
        return chosen

    def _rule_out(self, trial: Trial, reason: str) -> None:
        if trial.number < len(self.state.trials):  # it ran before, on other hardware
            trial.status, trial.reason = "failed", reason
        else:
            self.state.ruled_out.append({"config": trial.config, "reason": reason})
        self._terminal.say(f"Ruled out: {settings_line(trial.config)}. {reason.splitlines()[0]}")

    def baseline_of(self, trial: Trial) -> dict[str, float] | None:
        return self.state.baselines.get(self.planner.baseline_key(trial.config))

    def on_result(self, number: int, fields: dict[str, Any]) -> None:
        """A trial's latest fields. One with a `status` is its last."""
        trial = self.state.trials[number]
        if baseline := fields.get("baseline"):
            self.state.baselines.setdefault(self.planner.baseline_key(trial.config), baseline)
        vars(trial).update({key: value for key, value in fields.items() if key != "baseline"})
        if trial.kind == "speed" and trial.examples_per_second:
            trial.metrics = {"examples_per_second": trial.examples_per_second}
        if "status" in fields:
            self.active.discard(number)
            self._failures = self._failures + 1 if trial.status == "failed" else 0
        self.save()
        self._terminal.say(self._describe(trial, has_ended="status" in fields))
        if trial.status == "finished":
            self.free_disk(only_finished=True)

    def _describe(self, trial: Trial, has_ended: bool) -> str:
        scores = trial.metrics if trial.status == "finished" else (trial.curve or [{}])[-1]
        names = [name for name in dict.fromkeys(("loss", self.planner.metric)) if name in scores]
        facts = [f"{name} {show_score(name, scores[name])}" for name in names]
        if trial.kind == "speed" and trial.examples_per_second:
            facts = [f"{trial.examples_per_second:.1f} examples a second"]
        state = f" {trial.status.replace('running', 'interrupted')}" * has_ended
        seen = trial.examples_seen if has_ended else int(scores.get("examples", 0))
        line = f"Trial {trial.number}{state} at {counted(seen, 'example')}"
        return ", ".join([line, *facts]) + (f". {trial.reason}" if trial.reason else "")

    def free_disk(self, only_finished: bool = False) -> None:
        """Only the winner's model stays. In mid-sweep, a stopped trial may still be writing."""
        winner = self.state.winner(self.planner.metric)
        for trial in self.state.trials:
            if trial.status == "finished" or not (only_finished or trial.status == "running"):
                folder = self.state.folder_of(trial)
                folder.remove_checkpoints()
                if trial != winner:
                    folder.remove_model()

    def save(self) -> None:
        self._check_lock()
        self.state.seconds = time.monotonic() - self._started
        self.state.write()
