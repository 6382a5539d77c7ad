"""Decides which trial runs next, and keeps the ledger as results arrive. It knows no Tune."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.config.sources import settings_of
from whisper_ray.errors import UserError, counted
from whisper_ray.metrics import show_score
from whisper_ray.planner.hardware import Hardware
from whisper_ray.terminal import Terminal
from whisper_ray.tracking import tracking_uri
from whisper_ray.tuning.ledger import Ledger, Trial
from whisper_ray.tuning.ranking import settings_line
from whisper_ray.tuning.sampler import Sampler
from whisper_ray.tuning.space import Settings
from whisper_ray.tuning.workshop import Draft, Workshop

_USUAL_TRIALS = 12
_MOST_RULED_OUT = 50
_MOST_FAILURES_IN_A_ROW = 3  # then the fault is not in their settings
_TIMED_S, _TIMED_UPDATES = 3.0, (2, 100)


class Foreman:
    def __init__(
        self,
        config: Config,
        workshop: Workshop,
        ledger: Ledger,
        terminal: Terminal,
        check_lock: Callable[[], None],
    ) -> None:
        self.config, self.workshop, self.ledger = config, workshop, ledger
        self._terminal, self._check_lock = terminal, check_lock
        settings, space = config.tune, workshop.space
        wanted = settings.trials or (space.size if settings.search == "grid" else _USUAL_TRIALS)
        self.budget = int(min(wanted, space.size))
        usual = settings_of(workshop.usual)
        metrics = workshop.metric, workshop.rung_metric
        self._sampler = Sampler(space, settings.search, config.train.seed, usual, *metrics)
        self._started = time.monotonic() - ledger.seconds
        self._failures, self._scoring_base = 0, dict[str, int]()
        self.active: set[int] = set()
        # What made a trial fail, or kept it from fitting, may have been mended.
        ledger.ruled_out.clear()
        for trial in ledger.trials:
            if trial.status == "failed":
                trial.status, trial.reason, trial.curve = "running", None, []

    @property
    def is_out_of_time(self) -> bool:
        """A sweep always goes on until one trial has finished."""
        minutes = self.config.tune.minutes
        is_late = minutes and time.monotonic() - self._started > 60 * minutes
        return bool(is_late and self.ledger.winner(self.workshop.metric))

    def has_work(self) -> bool:
        unfinished = any(trial.status == "running" for trial in self.ledger.trials)
        return unfinished or self._propose() is not None

    def next(self, hardware: Hardware) -> tuple[Trial, Draft] | None:
        """None if there is nothing to start now. Timing trials run last, and alone."""
        ledger = self.ledger
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            return None
        if any(ledger.trials[number].kind == "speed" for number in self.active):
            return None
        waiting = (
            t for t in ledger.trials if t.status == "running" and t.number not in self.active
        )
        while trial := next(waiting, None) or self._propose():
            try:
                draft = self._draft(trial, hardware)
            except UserError as error:
                self._rule_out(trial, str(error))
                continue
            if trial.number == len(ledger.trials):
                ledger.trials.append(trial)
            self.active.add(trial.number)
            self.save()
            self._terminal.say(f"Trial {trial.number}: {settings_line(trial.config)}")
            return trial, draft
        return None

    def _propose(self) -> Trial | None:
        ledger, speed = self.ledger, self.workshop.space.speed
        has_room = len(ledger.learning) < self.budget and len(ledger.ruled_out) < _MOST_RULED_OUT
        if (
            has_room
            and not self.is_out_of_time
            and (settings := self._sampler.next(ledger)) is not None
        ):
            return Trial(len(ledger.trials), settings)
        if self.active or not speed or not (winner := ledger.winner(self.workshop.metric)):
            return None
        tried = [t.config for t in ledger.trials if t.kind == "speed"]
        tried += [ruled["config"] for ruled in ledger.ruled_out]
        layouts = (dict(zip(speed, values, strict=True)) for values in product(*speed.values()))
        untried = (s for layout in layouts if (s := winner.config | layout) not in tried)
        settings = next(untried, None)
        return None if settings is None else Trial(len(ledger.trials), settings, "speed")

    def _draft(self, trial: Trial, hardware: Hardware) -> Draft:
        folder, winner = self.ledger.folder_of(trial), self.ledger.winner(self.workshop.metric)
        more: Settings = {
            "mlflow.uri": tracking_uri(self.config, self.ledger.folder),
            "mlflow.log_model": False,  # only the winner's, once it is known
            "mlflow.register_as": None,
            "eval.keep_best": True,
            "checkpoint.keep": int(trial.kind == "learning"),
        } | self._first_cropping(trial)
        if trial.kind == "learning":
            draft = self.workshop.draft(trial.config, folder, hardware, more)
            planned = flatten(draft.job.config.model_dump())
            trial.config |= {key: planned[key] for key in self.workshop.space.speed}
            trial.examples_planned = draft.examples
            key = self.workshop.baseline_key(trial.config)
            is_scored = key in self.ledger.baselines or self._scoring_base.get(key) in self.active
            if not is_scored:
                self._scoring_base[key] = trial.number
            return replace(draft, job=replace(draft.job, has_baseline=is_scored))
        assert winner and winner.examples_per_second
        batch_size = self.workshop.config_of(trial.config).train.batch_size
        fewest, most = _TIMED_UPDATES
        timed = min(
            max(math.ceil(_TIMED_S * winner.examples_per_second / batch_size), fewest), most
        )
        more |= {"train.max_steps": timed + 2, "eval.at": None, "eval.patience": None}
        draft = self.workshop.draft(trial.config, folder, hardware, more)
        return replace(draft, job=replace(draft.job, evaluation=None, pauses=(timed + 1,)))

    def _first_cropping(self, trial: Trial) -> Settings:
        """Trials compare only if laid out alike, and `auto` depends on hardware and release."""
        if load_config(self.config, trial.config).speech.crop != "auto":
            return {}
        for earlier in self.ledger.trials:
            is_auto = load_config(self.config, earlier.config).speech.crop == "auto"
            if is_auto and (record := self.ledger.folder_of(earlier).read_record()):
                return {"speech.crop": record["identity"]["speech.crop"]}
        return {}

    def _rule_out(self, trial: Trial, reason: str) -> None:
        if trial.number < len(self.ledger.trials):  # it ran before, on other hardware
            trial.status, trial.reason = "failed", reason
        else:
            self.ledger.ruled_out.append({"config": trial.config, "reason": reason})
        self._terminal.say(f"Ruled out: {settings_line(trial.config)}. {reason.splitlines()[0]}")

    def baseline_of(self, trial: Trial) -> dict[str, float] | None:
        return self.ledger.baselines.get(self.workshop.baseline_key(trial.config))

    def hear(self, number: int, standing: dict[str, Any]) -> None:
        """A trial's latest fields. One with a `status` is its last."""
        trial = self.ledger.trials[number]
        if baseline := standing.get("baseline"):
            self.ledger.baselines.setdefault(self.workshop.baseline_key(trial.config), baseline)
        vars(trial).update({key: value for key, value in standing.items() if key != "baseline"})
        if trial.kind == "speed" and trial.examples_per_second:
            trial.metrics = {"examples_per_second": trial.examples_per_second}
        if "status" in standing:
            self.active.discard(number)
            self._failures = self._failures + 1 if trial.status == "failed" else 0
        self.save()
        self._terminal.say(self._describe(trial, has_ended="status" in standing))
        if trial.status == "finished":
            self.free_disk(only_finished=True)

    def _describe(self, trial: Trial, has_ended: bool) -> str:
        scores = trial.metrics if trial.status == "finished" else (trial.curve or [{}])[-1]
        names = [name for name in dict.fromkeys(("loss", self.workshop.metric)) if name in scores]
        facts = [f"{name} {show_score(name, scores[name])}" for name in names]
        if trial.kind == "speed" and trial.examples_per_second:
            facts = [f"{trial.examples_per_second:.1f} examples a second"]
        state = f" {trial.status.replace('running', 'interrupted')}" * has_ended
        seen = trial.examples_seen if has_ended else int(scores.get("examples", 0))
        line = f"Trial {trial.number}{state} at {counted(seen, 'example')}"
        return ", ".join([line, *facts]) + (f". {trial.reason}" if trial.reason else "")

    def free_disk(self, only_finished: bool = False) -> None:
        """Only the winner's model stays. In mid-sweep, a stopped trial may still be writing."""
        winner = self.ledger.winner(self.workshop.metric)
        for trial in self.ledger.trials:
            if trial.status == "finished" or not (only_finished or trial.status == "running"):
                folder = self.ledger.folder_of(trial)
                folder.remove_checkpoints()
                if trial != winner:
                    folder.remove_model()

    def save(self) -> None:
        self._check_lock()
        self.ledger.seconds = time.monotonic() - self._started
        self.ledger.write()
