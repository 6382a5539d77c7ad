"""What the verbs return: the dicts that `--json` prints, whose fields are attributes too."""

import html
from typing import Any, ClassVar

Metrics = dict[str, float]
_LONGEST_SHOWN = 20_000  # characters


class Result(dict[str, Any]):
    verb: ClassVar[str]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{type(self).__name__} has no {name}. It has {', '.join(self)}.")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def summary(self) -> str:
        """What the command prints."""
        from whisper_ray.commands.summaries import OF_VERBS

        return OF_VERBS[self.verb](self).strip("\n")

    def _repr_html_(self) -> str:
        text = self.summary()
        text = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
        return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'


class CheckResult(Result):
    verb = "check"
    rows: int
    kept: int
    rejected: dict[str, int]
    hours: float
    findings: list[dict[str, Any]]
    suspects: list[dict[str, Any]]


class LabelResult(Result):
    verb = "label"
    manifest: str
    hours_in: float
    hours_kept: float
    rows: int
    report: str
    warnings: list[str]


class PlanResult(Result):
    verb = "plan"
    fits: bool
    zero_stage: int
    offload: str
    micro_batch_size: int
    accumulation: int
    precision: str
    device_gib: float
    host_gib: float


class TrainResult(Result):
    verb = "train"
    model_dir: str
    steps: int
    examples_seen: int
    stopped_early: bool
    baseline: Metrics | None
    final: Metrics | None
    skills: dict[str, Any] | None
    seconds: dict[str, float]
    mlflow_run_id: str | None
    report: str | None
    warnings: list[str]


class TuneResult(Result):
    verb = "tune"
    best_config: str
    model_dir: str
    trials: list[dict[str, Any]]
    warnings: list[str]


class EvaluateResult(Result):
    verb = "evaluate"
    examples: int
    metrics: Metrics
    intervals: dict[str, list[float]]
    report: str | None
    warnings: list[str]


class PredictResult(Result):
    verb = "predict"
    predictions: list[dict[str, Any]]
    files: list[str]
    warnings: list[str]


class ExportResult(Result):
    verb = "export"
    path: str
    difference: float | None
    warnings: list[str]


class DoctorResult(Result):
    verb = "doctor"
    ok: bool
    checks: list[dict[str, str]]


class Prediction(Result):
    """Of a loaded model, for one input."""

    text: str
    language: str | None
    segments: list[dict[str, Any]]
    words: list[dict[str, Any]]
    ranking: list[dict[str, Any]]

    def summary(self) -> str:
        return self.text
