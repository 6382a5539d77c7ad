"""The loop in this process: resuming, stopping, half precision and divergence."""

import pytest
import torch
from safetensors.torch import load_file

from tests.support import checkpoint_at, largest_gap, saved_weights
from tests.support.reference import (
    assert_half_precision_trains_resumes_and_saves_fp32,
    losses,
    parity_settings,
    run,
)
from whisper_ray.config import load_config
from whisper_ray.errors import RunError, UserError
from whisper_ray.job.feeds import in_process
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.metrics import Tally
from whisper_ray.runs.events import Entered, Phase, Scored, ShardWritten, Stepped
from whisper_ray.tasks.text.task import TextTask
from whisper_ray.training import bare, loop


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 3), (2, 2), (3, 0)])
def test_a_resumed_run_ends_where_an_unbroken_one_does(mt5, tmp_path, before, after):
    settings = parity_settings(mt5, tmp_path) | {"train.dropout": 0.1, "checkpoint.every": 2}
    unbroken, events = run(settings, tmp_path / "a", zero={"stage": before})
    checkpoint = checkpoint_at(2, unbroken, events)
    resumed, later = run(settings, tmp_path / "b", checkpoint, zero={"stage": after})
    assert losses(later) == pytest.approx(losses(events)[2:], abs=1e-5)
    assert largest_gap(*(saved_weights(job.folder.model) for job in (unbroken, resumed))) < 1e-5


def test_a_stop_saves_the_step_and_a_blocking_save_holds_the_same(mt5, tmp_path):
    settings = parity_settings(mt5, tmp_path) | {"train.dropout": 0.1}
    unbroken, events = run(settings, tmp_path / "a", checkpoint={"every": 2, "background": False})
    job, context, heard = (
        resolve_unplanned(load_config(settings, {"output": tmp_path / "b"})),
        bare.alone(),
        [],
    )

    def report(event):
        heard.append(event)
        context.asked_to_stop = isinstance(event, Stepped) and event.step == 2

    loop.run(job, context, in_process, report)
    assert len(losses(heard)) == 2
    assert not job.folder.model.exists()
    assert checkpoint_at(2, job, heard).shards == checkpoint_at(2, unbroken, events).shards


@pytest.mark.parametrize("stage", range(4))
def test_half_precision_trains_resumes_and_saves_fp32(mt5, tmp_path, stage):
    assert_half_precision_trains_resumes_and_saves_fp32(mt5, tmp_path, "cpu", "bf16", stage)


@pytest.mark.parametrize("stage", [1, 3])
def test_half_precision_does_not_round_the_base_weights(mt5, tmp_path, stage):
    settings = parity_settings(mt5, tmp_path) | {"train.precision": "bf16", "zero.stage": stage}
    job, _ = run(settings, tmp_path / "run", train={"learning_rate": 1e-12, "max_steps": 1})
    assert largest_gap(saved_weights(job.folder.model), saved_weights(mt5)) < 1e-9


@pytest.mark.parametrize("stage", [0, 3])
def test_evaluating_between_updates_does_not_change_them(mt5, tmp_path, stage):
    settings = parity_settings(mt5, tmp_path) | {"train.dropout": 0.1, "zero.stage": stage}
    settings |= {"text.max_target_tokens": 8, "data.drop_overlap": []}
    _, plain = run(settings, tmp_path / "a")
    _, events = run(
        settings, tmp_path / "b", data={"eval": settings["data.train"]}, eval={"every": 2}
    )
    assert losses(events) == losses(plain)
    scores = {event.step: event.metrics["loss"] for event in events if isinstance(event, Scored)}
    assert list(scores) == [0, 2, 4]
    assert scores[0] > scores[2] > scores[4]
    phase_of = {Scored: Phase.EVALUATING, Stepped: Phase.TRAINING}
    for event in events:
        if isinstance(event, Entered):
            phase = event.phase
        assert phase_of.get(type(event), phase) is phase


def test_the_best_weights_are_saved_and_a_run_without_gain_stops(mt5, tmp_path, monkeypatch):
    scripted = iter([1, 5, 9, 3, 2, 9])  # the base model, four updates, the saved model
    monkeypatch.setattr(TextTask, "tally", lambda *_: {"chrf": Tally.mean([next(scripted)])})
    settings = parity_settings(mt5, tmp_path) | {"train.max_steps": 9, "eval.max_tokens": 2}
    settings |= {
        "data.eval": settings["data.train"],
        "data.drop_overlap": [],
        "eval": {"every": 1, "patience": 2, "sample": 5},
    }
    job, events = resolve_unplanned(load_config(settings, {"output": tmp_path / "run"})), []

    def commit(event):
        events.append(event)
        if isinstance(event, ShardWritten):
            checkpoint_at(event.step, job, events).commit(keep=1, best=2)

    loop.run(job, bare.alone(), in_process, commit)
    scored = [(e.step, len(e.predictions)) for e in events if isinstance(e, Scored)]
    assert scored == [(0, 49), (1, 5), (2, 5), (3, 5), (4, 5), (2, 49)]
    assert sorted(int(f.name[5:]) for f in job.folder.checkpoints.iterdir()) == [2, 4]
    best = load_file(next(job.folder.checkpoints.glob("*2/rank-*")))
    for name, weight in load_file(job.folder.model / "model.safetensors").items():
        assert torch.equal(weight.flatten(), best[f"weight/{name}"])


def test_a_lasting_non_finite_loss_stops_the_run(mt5, tmp_path):
    settings = parity_settings(mt5, tmp_path) | {"train.learning_rate": 1e30}
    with pytest.raises(RunError, match="not been finite since update"):
        run(settings, tmp_path / "run", train={"max_steps": 20})
    assert not (tmp_path / "run/model").exists()


def test_a_node_that_cannot_see_the_output_is_named(mt5, tmp_path):
    job = resolve_unplanned(
        load_config(parity_settings(mt5, tmp_path), {"output": tmp_path / "run"})
    )
    job.folder.write_record({"start": "another node's own folder of that name"})
    with pytest.raises(UserError, match=r"The node \S+ cannot see"):
        bare.run(job)


@pytest.mark.parametrize(
    ("decay", "shares"),
    [
        ("linear", [0.5, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 0.8536, 0.5, 0.1464]),
        ("constant", [0.5, 1, 1, 1, 1]),
    ],
)
def test_the_learning_rate_warms_up_and_decays(mt5, tmp_path, decay, shares):
    train = {"max_steps": 5, "warmup": 0.4, "learning_rate": 1, "decay": decay}
    config = load_config(parity_settings(mt5, tmp_path), {"output": tmp_path, "train": train})
    job = resolve_unplanned(config)
    assert [
        job.optimizer.learning_rate(step, job.steps) for step in job.steps_left
    ] == pytest.approx(shares, abs=1e-4)
