"""The loop in this process: resuming, stopping, half precision and divergence."""

import pytest
import torch
from safetensors.torch import load_file

from tests.support import (
    checkpoint_at,
    cost_model_for,
    demo_clips,
    largest_gap,
    saved_weights,
    write_rows,
)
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
from whisper_ray.planner.layout import Layout
from whisper_ray.runs.events import Began, Entered, Phase, Request, Scored, ShardWritten, Stepped
from whisper_ray.tasks.base import Shape, Update
from whisper_ray.tasks.published_shapes import whisper_shape
from whisper_ray.tasks.specs import TrainableSpec
from whisper_ray.tasks.text.task import TextTask
from whisper_ray.training import bare, final_model, loop
from whisper_ray.training.random_models import engine_for, random_batch, random_objective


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
        context.request = Request.STOP * (isinstance(event, Stepped) and event.step == 2)

    loop.run(job, context, in_process, report)
    assert len(losses(heard)) == 2
    assert not job.folder.model.exists()
    assert checkpoint_at(2, job, heard).shards == checkpoint_at(2, unbroken, events).shards


@pytest.mark.parametrize("stage", range(4))
def test_half_precision_trains_resumes_and_saves_fp32(mt5, tmp_path, stage):
    assert_half_precision_trains_resumes_and_saves_fp32(mt5, tmp_path, "cpu", "bf16", stage)


@pytest.mark.parametrize("stage", [0, 1, 3])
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


@pytest.mark.parametrize(("name", "is_spoilt"), [("whisper", False), ("mt5", False), ("mt5", True)])
def test_a_saved_model_is_scored_again_only_if_it_differs(
    request, tmp_path, monkeypatch, name, is_spoilt
):
    settings = parity_settings(request.getfixturevalue(name), tmp_path)
    held_out = demo_clips(2, "eval") if name == "whisper" else [{"source": "a", "target": "b"}]
    settings |= {"data.eval": write_rows(tmp_path / "eval.jsonl", held_out), "train.batch_size": 2}
    settings |= {"train.max_steps": 2, "eval": {"every": 1, "max_tokens": 2, "metric": "loss"}}
    if is_spoilt:
        read = final_model._next
        monkeypatch.setattr(final_model, "_next", lambda *given: read(*given) * 1.01)
    _, events = run(settings, tmp_path / "run")
    *_, last, final = (event for event in events if isinstance(event, Scored))
    assert (last.step, last.occasion, final.step, final.occasion) == (2, "interim", 2, "final")
    assert (final.metrics != last.metrics) == is_spoilt
    assert (Began("Evaluating the saved model", len(held_out)) in events) == is_spoilt


def test_an_overflow_in_fp16_skips_its_update_and_halves_the_scale():
    shape = whisper_shape(64, 1) | {"vocab_size": 1024, "pad_token_id": 0}
    cost_model = cost_model_for(shape, load_config())
    objective, layout = random_objective(cost_model, TrainableSpec()), Layout(precision="fp16")
    engine = engine_for(objective, cost_model, layout, bare.alone())
    engine.dry_run(None)
    update = Update(1, [random_batch(cost_model, Shape(2, 20, 8))])
    start = {name: weight.clone() for name, weight in engine.weights()}
    for scale, after, steps in ((2**40, 2**39, 0), (256, 256, 1)):
        state = dict(zip(engine.state_sizes(), engine.state(), strict=True))
        engine.restore(state.get, {"optimizer_steps": 0, "loss_scale": scale, "loss_scale_age": 0})
        engine.apply(update, 1e-3)
        assert (engine.loss_scale, engine.counters()["optimizer_steps"]) == (after, steps)
        assert largest_gap(dict(engine.weights()), start) == pytest.approx(1e-3 * steps, rel=0.01)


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
