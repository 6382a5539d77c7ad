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

from whisper_ray.errors import Diverged, Interrupted, WhisperRayError
from whisper_ray.metrics import cost
from whisper_ray.storage import read_json
from whisper_ray.terminal import Terminal
from whisper_ray.training import outcome
from whisper_ray.training.checkpoint import checkpoint_to_resume
from whisper_ray.training.cluster import Cluster
from whisper_ray.training.crew import Crew
from whisper_ray.training.directors import TrainingDirector
from whisper_ray.training.placement import Placement
from whisper_ray.training.recorder import Recorder, SweepContext
from whisper_ray.tuning.desk import Remark, Reserved, Runs
from whisper_ray.tuning.ledger import MLFLOW_STATUS, Status
from whisper_ray.tuning.rungs import examples_after
from whisper_ray.tuning.workshop import Draft


@dataclass(frozen=True)
class Order:
    """All that a trial needs to run."""

    draft: Draft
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

    def setup(self, config: dict[str, Any], desk: Any = None) -> None:
        self._desk, self._name = desk, uuid.uuid4().hex
        self._crew: Crew | None = None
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
        self._dismiss()

    def _begin(self) -> None:
        number, self._started = self.config["number"], time.monotonic()
        self._desk.note.remote(Runs(self._name, number))
        order: Order = ray.get(ray.get(self._desk.take.remote(number))[0])
        self._order, job = order, order.draft.job
        os.environ.update(order.environment)
        if self._crew and self._crew.placement != order.placement:
            self._dismiss()
        self._crew = self._crew or Crew(
            replace(Cluster.now(), stays_connected=True),
            order.placement,
            self._is_stopping,
            lambda reserved: self._desk.note.remote(Reserved(self._name, reserved)),
        )
        terminal, root = _Relay(self._desk, number), job.folder.checkpoints
        job.folder.require_free()
        checkpoint = checkpoint_to_resume(root, terminal.warn)
        job, material = replace(job, resume_from=checkpoint), order.draft.material
        recorder = Recorder(job, order.draft.plan, material, terminal, lambda: None, order.context)
        self._recorder = recorder.__enter__()
        self._director = TrainingDirector(job, recorder, terminal)
        self._crew.begin(self._director)
        self._judged = 0

    def _advance(self) -> dict[str, Any]:
        assert self._crew and self._recorder
        order = self._order
        step = self._crew.advance()
        while step is not None and step <= self._judged:  # made again, after a lost worker
            step = self._crew.advance()
        if step is None:
            self._recorder.finish(time.monotonic() - self._started, self._director.restarts)
        if step is None or order.is_timing:
            return self._end("finished")
        self._judged, standing = step, self._standing(step)
        latest = standing["curve"][-1]
        if "loss" in latest and not math.isfinite(cost("loss", latest)):
            return self._end("diverged", f"The validation loss is not finite at update {step}.")
        if ray.get(self._desk.is_late.remote()):
            return self._end("stopped", "The sweep's time was up.")
        judged = (
            {"rung": order.rungs[step], "cost": cost(order.rung_metric, latest)}
            if step in order.rungs
            else {}
        )
        return {"standing": standing} | judged

    def _standing(self, until: float = math.inf) -> dict[str, Any]:
        """The trial's fields in the ledger."""
        assert self._recorder
        job, rows = self._order.draft.job, self._recorder.rows
        updates = [row for row in rows if "loss" in row]
        prefix = outcome.interim_prefix(job.config, self._order.draft.material.held_out)
        curve = [
            {"examples": examples_after(job.training.schedule, row["step"]), **scores}
            for row in rows
            if 0 < row["step"] <= until
            and (scores := outcome.scores_at([row], row["step"], prefix))
        ]
        best: dict[str, float] = min(
            reversed(curve), key=lambda p: cost(job.standings.metric, p), default={}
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
        standing: dict[str, Any] = {"status": status, "reason": reason}
        if self._crew:
            with suppress(WhisperRayError, Interrupted):
                self._crew.abandon()
            if not self._crew.is_idle:
                self._dismiss()
        if recorder := self._recorder:
            folder, standing = self._order.draft.job.folder, self._standing() | standing
            if status == "finished" and not self._order.is_timing:
                standing["metrics"] = read_json(folder.result)["final"]
                last = {"examples": standing["examples_seen"], **standing["metrics"]}
                standing["curve"] = standing["curve"] or [last]  # it was too short for a rung
            self._recorder = None
            recorder.close(MLFLOW_STATUS[status], {"trial.status": status})
            if status in ("stopped", "diverged"):
                folder.remove_checkpoints()
        return {"standing": standing, "done": True}

    def _is_stopping(self) -> bool:
        return bool(ray.get(self._desk.is_stopping.remote()))

    def _dismiss(self) -> None:
        if self._crew:
            self._crew.close()
        self._crew = None


class _Relay(Terminal):
    """Passes warnings on to the sweep's terminal. The rest goes to Ray's log."""

    def __init__(self, desk: Any, number: int) -> None:
        super().__init__()
        self._desk, self._number = desk, number

    def warn(self, message: str) -> None:
        self._desk.note.remote(Remark(self._number, message))
