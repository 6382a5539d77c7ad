"""What a sweep found: its winner, its best settings and its warnings."""

from dataclasses import asdict
from typing import Any

from whisper_ray.errors import RunError, UserError
from whisper_ray.metrics import cost, show_score
from whisper_ray.storage.sweep_folder import SWEEP_FORMAT
from whisper_ray.tuning.space import Interval, Settings
from whisper_ray.tuning.sweep_state import SweepState, Trial
from whisper_ray.tuning.trial_planner import TrialPlanner

_WORTH_A_CHANGE = 1.05  # in speed; less is within the noise of a few updates


def require_winner(state: SweepState, metric: str) -> Trial:
    if winner := state.winner(metric):
        return winner
    if not state.trials:
        raise UserError(f"No point of tune.space can run. {state.ruled_out[0]['reason']}")
    worst = next((trial for trial in state.trials if trial.reason), state.trials[0])
    raise RunError(
        f"No trial finished. Trial {worst.number} {worst.status}: {worst.reason}\n"
        "Mend that and run the same command, or search lower rates with overwrite=true.",
        {"trials": [asdict(trial) for trial in state.trials]},
    )


def best_settings(state: SweepState, planner: TrialPlanner, winner: Trial) -> Settings:
    """The winner's, laid out as its fastest timing trial was."""
    learnt = {key: winner.config[key] for key in planner.space.learning}
    best, speed = learnt, 0.0
    for trial in state.trials:
        is_timed = trial.kind == "speed" and trial.status == "finished"
        is_faster = (trial.examples_per_second or 0) > _WORTH_A_CHANGE * speed
        if is_timed and is_faster and learnt.items() <= trial.config.items():
            best, speed = trial.config, trial.examples_per_second or 0
    return best


def summarise(state: SweepState, planner: TrialPlanner, winner: Trial) -> dict[str, Any]:
    timed = [trial for trial in state.trials if trial.kind == "speed"]
    timed.sort(key=lambda trial: -(trial.examples_per_second or 0))
    baseline = state.baselines.get(planner.baseline_key(winner.config))
    return {
        "format": SWEEP_FORMAT,
        "best_config": str(state.folder / "best.yaml"),
        "best_trial": winner.number,
        "best_settings": best_settings(state, planner, winner),
        "model_dir": str(state.folder_of(winner).model),
        "metric": planner.metric,
        "baseline": baseline,
        "final": winner.metrics,
        "space": planner.space.describe(),
        "rungs": planner.rungs,
        "trials": [asdict(trial) for trial in (*state.ranked(planner.metric), *timed)],
        "ruled_out": state.ruled_out,
        "examples_seen": sum(trial.examples_seen for trial in state.learning),
        "examples_timed": sum(trial.examples_seen for trial in timed),
        "examples_without_stopping": sum(trial.examples_planned for trial in state.trials),
        "seconds": state.seconds,
        "plot": str(state.folder / "curves.png"),
        "warnings": _warnings(state, planner, winner, baseline),
    }


def _warnings(
    state: SweepState, planner: TrialPlanner, winner: Trial, baseline: dict[str, float] | None
) -> list[str]:
    metric, warnings = planner.metric, []
    if baseline and cost(metric, baseline) < cost(metric, winner.metrics):
        warnings.append(
            f"No trial beat the base model's {metric} of {show_score(metric, baseline[metric])}."
        )
    if failed := [str(trial.number) for trial in state.trials if trial.status == "failed"]:
        warnings.append(
            f"These trials failed: {', '.join(failed)}. The same command tries them again."
        )
    rival = min(state.learning, key=lambda trial: cost(metric, trial.metrics))
    is_sampled = planner.usual.eval.sample
    if cost(metric, rival.metrics) < cost(metric, winner.metrics) and not is_sampled:
        warnings.append(
            f"Trial {rival.number} had a better {metric} before it {rival.status}. "
            "To let that score decide at the rungs too, set tune.rank_on=metric."
        )
    for key, dimension in planner.space.learning.items():
        if isinstance(dimension, Interval):
            points = dimension.points(11)
            if len(points) > 3 and not points[1] <= winner.config[key] <= points[-2]:
                warnings.append(f"The best {key} is near an end of its range. Try a wider one.")
    return warnings
