"""`sweep.json`: every trial's settings and outcome. A sweep resumes from it alone."""

import uuid
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from whisper_ray.locations import Location
from whisper_ray.metrics import cost
from whisper_ray.storage import RunFolder
from whisper_ray.storage.sweep_folder import SweepFolder

Status = Literal["running", "finished", "stopped", "diverged", "failed"]
MLFLOW_STATUS = {
    "running": "KILLED",  # its command was stopped
    "finished": "FINISHED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


@dataclass
class Trial:
    number: int
    config: dict[str, Any]
    """Its values of the searched keys."""
    kind: Literal["learning", "speed"] = "learning"
    status: Status = "running"
    reason: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """At its best evaluation."""
    curve: list[dict[str, float]] = field(default_factory=list)
    """Each evaluation's `examples` and scores."""
    examples_seen: int = 0
    examples_planned: int = 0
    examples_per_second: float | None = None
    mlflow_run_id: str | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:03d}"


@dataclass
class SweepState:
    folder: Location
    identity: dict[str, Any]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    trials: list[Trial] = field(default_factory=list)
    ruled_out: list[dict[str, Any]] = field(default_factory=list)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    seconds: float = 0.0

    @classmethod
    def open(cls, folder: Location, identity: dict[str, Any]) -> "SweepState":
        if not (stored := SweepFolder(folder).read_record()):
            return cls(folder, identity)
        trials = [Trial(**_known(Trial, trial)) for trial in stored["trials"]]
        ours: dict[str, Any] = {"folder": folder, "identity": identity, "trials": trials}
        return cls(**_known(cls, stored) | ours)

    def write(self) -> None:
        stored = {key: value for key, value in asdict(self).items() if key != "folder"}
        SweepFolder(self.folder).write_record(stored)

    def folder_of(self, trial: Trial) -> RunFolder:
        return SweepFolder(self.folder).trial(trial.number)

    @property
    def learning(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.kind == "learning"]

    def ranked(self, metric: str) -> list[Trial]:
        """Those that finished come first, and then those that came furthest."""

        def rank(trial: Trial) -> tuple[float, ...]:
            tier = {"finished": 0, "stopped": 1}.get(trial.status, 2)
            progress = -trial.examples_seen * bool(tier)
            return tier, progress, cost(metric, trial.metrics), cost("loss", trial.metrics)

        return sorted(self.learning, key=rank)

    def winner(self, metric: str) -> Trial | None:
        return next((trial for trial in self.ranked(metric) if trial.status == "finished"), None)


def _known(kind: type, stored: dict[str, Any]) -> dict[str, Any]:
    """A later release may have added fields."""
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
