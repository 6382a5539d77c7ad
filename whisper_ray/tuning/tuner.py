"""Hands the queue's trials to Ray Tune, and Tune's verdicts back."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from whisper_ray import process
from whisper_ray.cluster.nodes import Cluster
from whisper_ray.cluster.placement import place
from whisper_ray.metrics import cost
from whisper_ray.planner.hardware import Hardware
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.recorder import SweepContext
from whisper_ray.tuning.mailbox import Reserved, Runs, TrialWarning, open_sweep_mailbox
from whisper_ray.tuning.ranking import settings_line
from whisper_ray.tuning.rungs import step_reaching
from whisper_ray.tuning.runner import Runner, TrialSpec
from whisper_ray.tuning.trial_queue import TrialQueue

_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would stop trials without saving them
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial has its own record
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # only rungs carry what ASHA reads
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class Tuner:
    """Tune's own `restore` needs pickles, which no later version could promise to open."""

    def __init__(
        self,
        queue: TrialQueue,
        cluster: Cluster,
        share: tuple[int, Hardware],
        tags: dict[str, Any],
        terminal: Terminal,
        asked_to_stop: Callable[[], bool],
    ) -> None:
        self._queue, self._cluster, self._tags = queue, cluster, tags
        self._slots, self._hardware = share
        self._terminal, self._asked_to_stop = terminal, asked_to_stop
        reduction = queue.settings.reduction
        # ASHA's rungs are exact powers, and ours are where the batch sizes meet.
        self._times = {rung: reduction**n for n, rung in enumerate(queue.planner.rungs)}
        self._numbers: dict[str, int] = {}
        self._runner_of: dict[int, str] = {}
        self._reserved: dict[str, Any] = {}

    def run(self) -> None:
        self._mailbox = open_sweep_mailbox()
        here = f"node:{ray.util.get_node_ip_address()}"  # beside a local MLflow store
        scratch = tempfile.TemporaryDirectory(prefix="whisper-ray-")
        try:
            with scratch, process.environment(**_TUNE_SETTINGS):
                tune.run(
                    tune.with_parameters(Runner, mailbox=self._mailbox),
                    name="whisper-ray",
                    num_samples=-1,
                    search_alg=_Searcher(self),
                    scheduler=self._scheduler(),
                    callbacks=[_Listener(self)],
                    # No CPU, so that however many there are, they never starve their own workers.
                    resources_per_trial=tune.PlacementGroupFactory([{here: 0.001}]),
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    storage_path=scratch.name,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                )
            self.read_notes()
            for reserved in self._reserved.values():  # Tune gives its actors only 5 s to tidy up
                ray.util.remove_placement_group(reserved)
        finally:
            ray.kill(self._mailbox)

    def _scheduler(self) -> Any:
        queue = self._queue
        if queue.settings.scheduler == "none" or not self._times:
            return None
        reduction = queue.settings.reduction
        top = reduction ** len(self._times)
        asha = ASHAScheduler("rung", "cost", "min", top, 1, reduction_factor=reduction)
        for trial in queue.state.learning:  # what earlier commands learnt
            earlier = SimpleNamespace(trial_id=trial.name)
            asha.on_trial_add(None, earlier)
            for point in trial.curve if trial.status != "diverged" else []:
                if time := self._times.get(int(point["examples"])):
                    score = cost(queue.planner.rung_metric, point)
                    asha.on_trial_result(None, earlier, {"rung": time, "cost": score})
        return asha

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        queue = self._queue
        if len(queue.active) >= self._slots:
            return None
        if self._asked_to_stop() or not (found := queue.next(self._hardware)):
            return None if queue.active else tune.search.Searcher.FINISHED
        (trial, planned), is_timing = found, found[0].kind == "speed"
        layout, schedule = planned.job.layout, planned.job.training.schedule
        # Each slot is given its part of a placement for them all, so none can wait for another.
        placement = place(self._cluster, layout.workers * self._slots, layout.device)
        name = f"{trial.number}: {settings_line(trial.config).replace('train.', '')}"[:200]
        context = SweepContext(
            queue.state.key,
            self._tags
            | {"trial.kind": trial.kind, "trial.status": "running", "mlflow.runName": name},
            None if is_timing else queue.baseline_of(trial),
        )
        spec = TrialSpec(
            planned,
            replace(placement, workers=layout.workers),
            context,
            queue.planner.rung_metric,
            {step_reaching(schedule, rung): time for rung, time in self._times.items()},
            is_timing,
            {k: v for k, v in os.environ.items() if k.startswith(("MLFLOW_", "DATABRICKS_", "PG"))},
        )
        ray.get(self._mailbox.give.remote(trial.number, [ray.put(spec)]))
        self._numbers[trial_id] = trial.number
        return {"number": trial.number}

    def on_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.read_notes()
        fields = result["fields"]
        if result["done"] and "status" not in fields:
            fields = fields | {"status": "stopped"}
        self._queue.on_result(self._numbers[trial_id], fields)
        ended = sum(trial.status != "running" for trial in self._queue.state.learning)
        self._terminal.advance(ended, self._queue.state.seconds / max(ended, 1))

    def on_death(self, trial_id: str) -> None:
        """The trial's own process has died."""
        self.read_notes()
        number = self._numbers[trial_id]
        if reserved := self._reserved.pop(self._runner_of.get(number, ""), None):
            ray.util.remove_placement_group(reserved)
        self._queue.on_result(number, {"status": "failed", "reason": "Its process died."})

    def read_notes(self) -> None:
        asked = self._mailbox.drain.remote(self._asked_to_stop(), self._queue.is_out_of_time)
        for note in ray.get(asked):
            match note:
                case TrialWarning(number, message):
                    self._terminal.warn(f"trial {number}: {message}")
                case Runs(runner, number):
                    self._runner_of[number] = runner
                case Reserved(runner, placement_group):
                    self._reserved[runner] = placement_group


class _Searcher(tune.search.Searcher):
    def __init__(self, tuner: Tuner) -> None:
        super().__init__()
        self.suggest = tuner.suggest

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Listener` hears of it."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "") -> None:
        """`sweep.json` is the state."""


class _Listener(tune.Callback):
    def __init__(self, tuner: Tuner) -> None:
        self._tuner = tuner

    def on_step_begin(self, **info: Any) -> None:
        self._tuner.read_notes()

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self._tuner.on_result(trial.trial_id, result)

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        self._tuner.on_death(trial.trial_id)
