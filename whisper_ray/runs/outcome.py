"""Reads a run's outcome from the rows of `metrics.jsonl`."""

from typing import Any

from whisper_ray.config.schema import EvalConfig
from whisper_ray.data.index import Index
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.job.score_history import ScoreHistory
from whisper_ray.metrics import LOWER_IS_BETTER, is_worse
from whisper_ray.reporting.skills import losses_in
from whisper_ray.runs.progress import Progress
from whisper_ray.storage import RUN_FORMAT

_STARVED = 0.05  # of the training time, spent waiting for data
_COSTLY = 0.1  # of the score without the blend

Rows = list[dict[str, Any]]


def scores_at(rows: Rows, step: int, prefix: str = "eval_") -> dict[str, Any] | None:
    return {
        key.removeprefix(prefix): value
        for row in rows
        if row["step"] == step
        for key, value in row.items()
        if key.startswith(prefix)
    } or None


def interim_prefix(settings: EvalConfig, held_out: Index | None) -> str:
    """Scores on a sample are compared with those alone."""
    sample = settings.sample
    return "sample_" if sample and held_out and sample < len(held_out) else "eval_"


def history_in(rows: Rows, settings: EvalConfig, held_out: Index | None) -> ScoreHistory:
    prefix = interim_prefix(settings, held_out)
    history = ScoreHistory(str(settings.metric), settings.patience)
    for row in rows if settings.between_updates else []:
        if row["step"] and (scores := scores_at([row], row["step"], prefix)):
            history = history.with_scores(row["step"], scores)
    return history


def bottleneck(updates: Rows) -> dict[str, Any]:
    """A trainer needs as many CPUs as make its updates in the time that computing them takes."""
    timed = [row for row in updates[1:] or updates if "data_seconds" in row]
    seconds, waited, making = (
        sum(row[key] for row in timed) for key in ("seconds", "data_wait", "data_seconds")
    )
    return {
        "limited_by": "data" if waited > _STARVED * seconds else "compute",
        "data_cpus_per_trainer": making / (seconds - waited) if seconds > waited else None,
    }


def _allowance(metric: str) -> float:
    return 1 + _COSTLY if metric in LOWER_IS_BETTER else 1 - _COSTLY


def summarise(
    job: TrainingJob,
    inputs: JobInputs,
    rows: Rows,
    progress: Progress,
    model_step: int,
    total_seconds: float,
) -> dict[str, Any]:
    updates = [row for row in rows if "loss" in row]
    examples, spent = sum(row["examples"] for row in updates), progress.seconds
    scored, metric = progress.last_scored, job.history.metric
    baseline, final = scores_at(rows, 0), scored.metrics if scored else None
    warnings = [*(scored.remarks if scored else []), *inputs.warnings]
    before, after = (baseline or {}).get(metric), (final or {}).get(metric)
    if before is not None and after is not None and is_worse(metric, after, than=before):
        warnings.append(
            f"Tuning made the model worse: {metric} went from {before:.4g} to {after:.4g}. "
            "Keep the base model, or try a lower train.learning_rate."
        )
    unblended = (progress.unblended or {}).get(metric)
    if after and unblended and is_worse(metric, after, than=unblended * _allowance(metric)):
        warnings.append(
            f"Keeping other languages has a cost here: {metric} is {after:.4g}, and "
            f"{unblended:.4g} without skills.blend. If you need only the tuned language, export "
            "this run with skills.blend=1."
        )
    warnings += losses_in(progress.skills, job.task.spec.skills.keep)
    if job.keeps_best and (best := job.history.best) not in (None, model_step):
        warnings.append(
            f"Update {best:,} scored best, but its checkpoint is lost. The model is the last one's."
        )
    startup = total_seconds - spent["train"] - spent["eval"] - spent["checkpoint"]
    return {
        "format": RUN_FORMAT,
        "task": job.task.name,
        "model_dir": str(job.folder.model),
        "adapter_dir": str(job.folder.adapter) if job.task.spec.trainable.lora.rank else None,
        "steps": len(updates),
        "model_step": model_step,
        "stopped_early": len(updates) < job.steps,
        "examples_seen": examples,
        "examples_per_second": examples / sum(row["seconds"] for row in updates),
        **bottleneck(updates),
        "rejected": sum(len(index.rejects) for index in inputs.corpora.values() if index),
        "baseline": baseline,
        "final": final,
        **(
            job.task.other_scores(inputs.held_out, scored.predictions)
            if scored and inputs.held_out
            else {}
        ),
        "unblended": progress.unblended,
        "skills": progress.skills,
        "warnings": warnings,
        "seconds": {"startup": startup, **spent, "total": total_seconds},
    }
