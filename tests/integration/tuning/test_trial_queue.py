"""A sweep's decisions, with made-up results in place of training."""

import json
import math
from dataclasses import replace

import pytest
import yaml

from tests.support import demo_clips, sentence_pairs, write_rows
from tests.support.sweeps import draw_all
from whisper_ray.config import load_config
from whisper_ray.errors import RunError, UserError
from whisper_ray.planner.hardware import GIB, Card, Hardware
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.tuning import results
from whisper_ray.tuning.ranking import settings_line
from whisper_ray.tuning.sweep_state import SweepState
from whisper_ray.tuning.trial_planner import TrialPlanner
from whisper_ray.tuning.trial_queue import TrialQueue

RATE, BATCH = "train.learning_rate", "train.batch_size"
MACHINE = Hardware(None, 0, 64 * GIB, 2)


@pytest.fixture
def queue_of(mt5, tmp_path):
    table = write_rows(tmp_path / "pairs.jsonl", sentence_pairs(64))
    settings = {"model": mt5, "output": tmp_path, "data": {"train": table, "eval": table}}
    settings["data"]["drop_overlap"] = []

    def make(*sources):
        config = load_config(settings, {BATCH: 4}, *sources)
        planner = TrialPlanner(config, Terminal())
        state = SweepState.open(tmp_path, {"space": planner.space.describe()})
        return TrialQueue(planner, state, Terminal(), lambda: None)

    return make


def finished(trial):
    """Best at a rate of 1e-3, and fastest in two passes."""
    distance = abs(math.log10(trial.config.get(RATE, 1e-3)) + 3)
    metrics = {"chrf": -distance, "cer": distance}
    speed = 20.0 if trial.config.get("train.accumulation") == 2 else 10.0
    curve = [{"examples": trial.examples_planned, **metrics}]
    return {"status": "finished", "metrics": metrics, "curve": curve, "examples_per_second": speed}


def run_out(queue, result=finished, most=99):
    planned_trials = []
    while len(planned_trials) < most and (found := queue.next(MACHINE)):
        queue.on_result(found[0].number, result(found[0]))
        planned_trials.append(found[1])
    return planned_trials


def test_accumulation_is_timed_for_the_winner_alone(queue_of):
    queue = queue_of("tune.trials=3")
    planned_trials, state = run_out(queue), queue.state
    assert [trial.kind for trial in state.trials] == ["learning"] * 3 + ["speed"] * 3
    assert (state.trials[0].config[RATE], state.trials[0].config[BATCH]) == (3e-4, 4)
    assert {planned.examples for planned in planned_trials[:3]} == {192}
    assert [planned.job.evaluation for planned in planned_trials[3:]] == [None] * 3
    winner = state.winner("chrf")
    best = results.best_settings(state, queue.planner, winner)
    assert best == winner.config | {"train.accumulation": 2}


def test_a_reopened_sweep_proposes_what_an_unbroken_one_does(queue_of, tmp_path):
    words = ("tune.trials=7", f"tune.space.{RATE}={{min: 1e-6, max: 1e-1, log: true}}")
    run_out(unbroken := queue_of(*words))
    (tmp_path / "sweep.json").unlink()
    run_out(first := queue_of(*words), most=5)
    first.next(MACHINE)  # and then it is killed
    assert len(run_out(second := queue_of(*words))) == 2
    assert second.state.trials == unbroken.state.trials
    assert not queue_of(*words).has_work()
    stored = json.loads((tmp_path / "sweep.json").read_text())
    stored["trials"][0]["from_a_later_release"] = stored["from_a_later_release"] = 1
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    assert queue_of(*words).state.trials == unbroken.state.trials


def test_a_reopened_sweep_crops_and_rounds_as_its_first_trial_did(queue_of, whisper, tmp_path):
    clips = write_rows(tmp_path / "clips.jsonl", demo_clips(4))
    speech = {"model": whisper, "data": {"train": clips, "eval": clips, "language": "en"}}
    (first,) = run_out(queue_of(speech), most=1)
    assert first.job.settings["speech.crop"] == first.job.task.spec.speech.crop == 10
    first.job.folder.path.mkdir(parents=True)
    for first_had, has_bf16, gets in (
        ("fp32", True, "fp32"),
        ("bf16", False, "fp32"),
        ("bf16", True, "bf16"),
    ):
        identity = {"speech.crop": True, "train.precision": first_had}
        first.job.folder.write_record({"identity": identity})
        _, second = queue_of(speech).next(replace(MACHINE, cpu_has_bf16=has_bf16))
        assert (second.job.task.spec.speech.crop, second.job.layout.precision) == (True, gets)


def test_what_cannot_run_costs_no_trial(queue_of):
    queue = queue_of("tune.search=grid", "tune.space.train.precision=[fp16, fp32]")
    run_out(queue)
    assert [trial.config for trial in queue.state.trials] == [{"train.precision": "fp32"}]
    assert "fp16" in queue.state.ruled_out[0]["reason"]


def test_the_base_model_is_scored_once(queue_of):
    queue = queue_of("tune.trials=2", f"tune.space.{RATE}=[1e-3, 1e-4]")
    planned_trials = run_out(queue, lambda trial: finished(trial) | {"baseline": {"chrf": 1.0}})
    assert [planned.job.has_baseline for planned in planned_trials] == [False, True]


def test_a_fault_in_every_trial_ends_the_sweep_early_and_is_tried_again(queue_of):
    queue = queue_of()
    assert len(run_out(queue, lambda _: {"status": "failed", "reason": "No disk."})) == 3
    with pytest.raises(RunError, match="Trial 0 failed: No disk"):
        results.require_winner(queue.state, "chrf")
    assert queue_of().next(MACHINE)[0].number == 0


def test_time_runs_out_only_once_there_is_a_winner(queue_of):
    results = iter([lambda _: {"status": "diverged"}, finished])
    run_out(queue := queue_of("tune.minutes=1e-9"), lambda t: next(results, finished)(t))
    assert [trial.kind for trial in queue.state.trials] == ["learning"] * 2 + ["speed"] * 3


def test_each_gpu_gets_a_trial(queue_of):
    cards = Hardware(Card("A100", 80 * GIB, True), 4, 256 * GIB, 32)
    assert queue_of().planner.share(cards, most=12)[0] == 4
    assert queue_of("workers=2").planner.share(cards, most=12)[0] == 2
    assert queue_of().planner.share(MACHINE, most=12) == (1, MACHINE)
    with pytest.raises(UserError, match="needs 5 GPUs, and the cluster has 4"):
        queue_of("tune.parallel=5").planner.share(cards, most=12)


def test_corpora_and_other_lists_are_searched(mt5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = [{"source": f"source {n}", "target": f"target {n}"} for n in range(10)]
    for name, rows in {"a": pairs[:4], "b": pairs[4:], "eval": sentence_pairs(2)}.items():
        write_rows(tmp_path / f"{name}.jsonl", rows)
    config = load_config(
        {"model": mt5, "data.eval": "eval.jsonl", "data.header": True},
        "tune.space.data.train=[b.jsonl, [a.jsonl, b.jsonl], {path: a.jsonl, split: x}, b.jsonl]",
        "tune.space.data.drop_overlap=[[], text, [text]]",
    )
    planner = TrialPlanner(config, Terminal())
    state, found = draw_all(planner.space, "optuna", tmp_path), []
    for trial in state.trials:
        best = planner.best_config(trial.config, state.folder)
        (tmp_path / "best.yaml").write_text(yaml.safe_dump(best))
        data = load_config(tmp_path / "best.yaml").data
        assert all(reading.header is True for _, reading in data.corpora("train"))
        found.append((len(planner.inputs_of(trial.config).training), data.drop_overlap))
    assert sorted(found) == [(rows, drop) for rows in (4, 6, 10) for drop in ([], ["text"])]
    lines = [settings_line(trial.config).replace(f"{tmp_path}/", "") for trial in state.trials]
    assert "data.train=[a.jsonl, b.jsonl] data.drop_overlap=[text]" in lines
