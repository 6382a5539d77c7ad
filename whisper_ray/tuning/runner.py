"""Tune's actor. It drives trial after trial on the same Ray Train workers."""

import math
import os
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import tune

from whisper_ray.checkpoints.manifest import checkpoint_to_resume
from whisper_ray.cluster.nodes import Cluster
from whisper_ray.cluster.placement import Placement
from whisper_ray.errors import Diverged, Interrupted, WhisperRayError
from whisper_ray.launch.supervisor import TrainingSupervisor
from whisper_ray.launch.worker_group import WorkerGroup
from whisper_ray.metrics import cost
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs import outcome
from whisper_ray.runs.recorder import Recorder, SweepContext
from whisper_ray.storage import read_json
from whisper_ray.tuning.mailbox import Reserved, Runs, TrialWarning
from whisper_ray.tuning.rungs import examples_after
from whisper_ray.tuning.sweep_state import MLFLOW_STATUS, Status
from whisper_ray.tuning.trial_planner import PlannedTrial


@dataclass(frozen=True)
class TrialSpec:
    """All that a trial needs to run."""

    planned: PlannedTrial
    placement: Placement
    context: SweepContext
    rung_metric: str
    rungs: dict[int, int]
    """For each step that ASHA judges, the time that it counts there."""
    is_timing: bool
    environment: dict[str, str]
    """The command's settings for MLflow. This actor is on its node, but Ray started it."""


class Runner(tune.Trainable):
    """Each `step` runs to the trial's next evaluation, where its workers await a verdict."""

    def setup(self, config: dict[str, Any], mailbox: Any = None) -> None:
        self._mailbox, self._name = mailbox, uuid.uuid4().hex
        self._workers: WorkerGroup | None = None
        self._recorder: Recorder | None = None

    def step(self) -> dict[str, Any]:
        try:
            if not self._recorder:
                self._begin()
            return self._advance()
        except Interrupted:
            return self._end("running")
        except Diverged as error:
            return self._end("diverged", str(error).splitlines()[0])
        except WhisperRayError as error:
            return self._end("failed", str(error))
        except Exception:
            return self._end("failed", traceback.format_exc())

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._recorder:
            self._end("running" if self._is_stopping() else "stopped")
        return True

    def cleanup(self) -> None:
        self.reset_config({})
        self._close_workers()

    def _begin(self) -> None:
        number, self._started = self.config["number"], time.monotonic()
        self._mailbox.note.remote(Runs(self._name, number))
        spec: TrialSpec = ray.get(ray.get(self._mailbox.take.remote(number))[0])
        self._spec, job = spec, spec.planned.job
        os.environ.update(spec.environment)
        if self._workers and self._workers.placement != spec.placement:
            self._close_workers()
        self._workers = self._workers or WorkerGroup(
            replace(Cluster.now(), stays_connected=True),
            spec.placement,
            self._is_stopping,
            lambda reserved: self._mailbox.note.remote(Reserved(self._name, reserved)),
        )
        terminal, root = _Relay(self._mailbox, number), job.folder.checkpoints
        job.folder.require_free()
        checkpoint = checkpoint_to_resume(root, terminal.warn)
        job, inputs = replace(job, resume_from=checkpoint), spec.planned.inputs
        recorder = Recorder(job, inputs, terminal, lambda: None, spec.context)
        self._recorder = recorder.__enter__()
        self._supervisor = TrainingSupervisor(job, recorder, terminal)
        self._workers.begin(self._supervisor)
        self._judged = 0

    def _advance(self) -> dict[str, Any]:
        assert self._workers and self._recorder
        spec = self._spec
        step = self._workers.advance()
        while step is not None and step <= self._judged:  # made again, after a lost worker
            step = self._workers.advance()
        if step is None:
            self._recorder.finish(time.monotonic() - self._started, self._supervisor.restarts)
        if step is None or spec.is_timing:
            return self._end("finished")
        self._judged, fields = step, self._fields(step)
        latest = fields["curve"][-1]
        if "loss" in latest and not math.isfinite(cost("loss", latest)):
            return self._end("diverged", f"The validation loss is not finite at update {step}.")
        if ray.get(self._mailbox.is_late.remote()):
            return self._end("stopped", "The sweep's time was up.")
        judged = (
            {"rung": spec.rungs[step], "cost": cost(spec.rung_metric, latest)}
            if step in spec.rungs
            else {}
        )
        return {"fields": fields} | judged

    def _fields(self, until: float = math.inf) -> dict[str, Any]:
        """The trial's fields in `sweep.json`."""
        assert self._recorder
        job, rows = self._spec.planned.job, self._recorder.rows
        updates = [row for row in rows if "loss" in row]
        prefix = outcome.interim_prefix(job.eval, self._spec.planned.inputs.held_out)
        curve = [
            {"examples": examples_after(job.training.schedule, row["step"]), **scores}
            for row in rows
            if 0 < row["step"] <= until
            and (scores := outcome.scores_at([row], row["step"], prefix))
        ]
        best: dict[str, float] = min(
            reversed(curve), key=lambda p: cost(job.history.metric, p), default={}
        )
        timed = updates[1:] or updates  # the first warms up
        seconds = sum(row["seconds"] for row in timed)
        return {
            "curve": curve,
            "metrics": {name: value for name, value in best.items() if name != "examples"},
            "baseline": outcome.scores_at(rows, 0),
            "examples_seen": sum(row["examples"] for row in updates),
            "examples_per_second": sum(row["examples"] for row in timed) / seconds
            if timed
            else None,
        }

    def _end(self, status: Status, reason: str | None = None) -> dict[str, Any]:
        fields: dict[str, Any] = {"status": status, "reason": reason}
        if self._workers:
            with suppress(WhisperRayError, Interrupted):
                self._workers.abandon()
            if not self._workers.is_idle:
                self._close_workers()
        if recorder := self._recorder:
            folder, fields = self._spec.planned.job.folder, self._fields() | fields
            if status == "finished" and not self._spec.is_timing:
                fields["metrics"] = read_json(folder.result)["final"]
                last = {"examples": fields["examples_seen"], **fields["metrics"]}
                fields["curve"] = fields["curve"] or [last]  # it was too short for a rung
            self._recorder = None
            recorder.close(MLFLOW_STATUS[status], {"trial.status": status})
            if status in ("stopped", "diverged"):
                folder.remove_checkpoints()
        return {"fields": fields, "done": True}

    def _is_stopping(self) -> bool:
        return bool(ray.get(self._mailbox.is_stopping.remote()))

    def _close_workers(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None


class _Relay(Terminal):
    """Passes warnings on to the sweep's terminal. The rest goes to Ray's log."""

    def __init__(self, mailbox: Any, number: int) -> None:
        super().__init__()
        self._mailbox, self._number = mailbox, number

    def warn(self, message: str) -> None:
        self._mailbox.note.remote(TrialWarning(self._number, message))
