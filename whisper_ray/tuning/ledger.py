"""`sweep.json`: every trial's settings and outcome. A sweep resumes from it alone."""

import uuid
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location
from whisper_ray.metrics import cost
from whisper_ray.storage import RunFolder, read_json, write_json

SWEEP_FORMAT = 1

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
class Ledger:
    folder: Location
    identity: dict[str, Any]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    trials: list[Trial] = field(default_factory=list)
    ruled_out: list[dict[str, Any]] = field(default_factory=list)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    seconds: float = 0.0

    @classmethod
    def open(cls, folder: Location, identity: dict[str, Any]) -> "Ledger":
        if not (file := folder / "sweep.json").exists():
            ours = (
                "run.json",
                "result.json",
                "best.yaml",
                "trials",
                "curves.png",
                "ranking.txt",
                "report.html",
            )
            if taken := [name for name in ours if (folder / name).exists()]:
                raise UserError(
                    f"output={folder} is not a sweep, and already holds {taken[0]}. "
                    "Choose another output."
                )
            return cls(folder, identity)
        stored = read_json(file)
        require_format(file, stored.pop("format", None), SWEEP_FORMAT)
        changes = [
            f"  {key} was {value}, and is now {identity[key]}"
            for key, value in stored["identity"].items()
            if identity.get(key, value) != value
        ]
        if changes:
            raise UserError(
                "\n".join([f"output={folder} holds a different sweep:", *changes])
                + "\nRestore those settings, or choose another output."
            )
        stored["trials"] = [Trial(**trial) for trial in stored["trials"]]
        return cls(folder, **stored)

    def write(self) -> None:
        stored = {key: value for key, value in asdict(self).items() if key != "folder"}
        write_json(self.folder / "sweep.json", {"format": SWEEP_FORMAT, **stored})

    def folder_of(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / "trials" / trial.name)

    @property
    def learning(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.kind == "learning"]

    def ranked(self, metric: str) -> list[Trial]:
        """Those that finished come first, and then those that came furthest."""

        def standing(trial: Trial) -> tuple[float, ...]:
            tier = {"finished": 0, "stopped": 1}.get(trial.status, 2)
            progress = -trial.examples_seen * bool(tier)
            return tier, progress, cost(metric, trial.metrics), cost("loss", trial.metrics)

        return sorted(self.learning, key=standing)

    def winner(self, metric: str) -> Trial | None:
        return next((trial for trial in self.ranked(metric) if trial.status == "finished"), None)
