"""A card's kernels and graphs, beside the stock model on a CPU. `pytest -m gpu` runs these."""

from contextlib import closing

import pytest
import torch

from tests.support import demo_clips, largest_gap, saved_weights, write_rows
from tests.support.passes import our_gradient, real_windows, relative_gap, sharpened, stock_gradient
from tests.support.reference import losses, parity_settings, run
from whisper_ray.config import load_config
from whisper_ray.job.feeds import in_process
from whisper_ray.job.resolve import resolve_checkup, resolve_unplanned
from whisper_ray.planner.hardware import this_machine
from whisper_ray.runs.events import Checked, Probed, Scored
from whisper_ray.training import bare
from whisper_ray.training.checkup import run_checkup
from whisper_ray.training.startup import calibrate, start_engine

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.float16, 1e-2), (torch.bfloat16, 6e-2)]
)
@pytest.mark.parametrize("capability", [None, (7, 5)], ids=["own kernel", "a T4's kernel"])
def test_a_pass_has_the_stock_gradient(
    whisper, tmp_path, monkeypatch, dtype, tolerance, capability
):
    if capability:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    task, windows = real_windows(parity_settings(whisper, tmp_path), tmp_path)
    model = sharpened(task.network().load(whisper))
    model.proj_out.requires_grad_(False)
    loss, gradient = stock_gradient(model, task, windows)
    found = our_gradient(model, task.in_standard_sizes(task.encode(windows)), "cuda", dtype)
    assert found[0] == pytest.approx(loss, rel=tolerance)
    assert relative_gap(found[1], gradient) < tolerance


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("whisper", "train.precision=fp32"),
        ("whisper", "train.precision=fp16"),
        ("whisper", "train.precision=bf16 lora.rank=4 train.accumulation=2"),
        ("mt5", "train.precision=bf16"),
    ],
)
def test_graphs_make_the_same_updates(request, tmp_path, monkeypatch, name, more):
    settings = load_config(parity_settings(request.getfixturevalue(name), tmp_path), *more.split())
    settings = load_config(settings, "device=cuda", "train.max_steps=12", "checkpoint.keep=0")
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    (plain, expected), (graphed, events) = (
        run(settings, tmp_path / str(graphs), train={"cuda_graphs": graphs})
        for graphs in (False, True)
    )
    assert len(replays) > 2
    assert losses(events) == pytest.approx(losses(expected), rel=2e-3)
    weights = [saved_weights(job.folder.model) for job in (plain, graphed)]
    assert largest_gap(*weights) < largest_gap(weights[0], saved_weights(settings.model)) / 2


@pytest.mark.parametrize("name", ["whisper", "mt5"])
def test_a_replay_draws_the_dropout_of_its_step(request, tmp_path, name):
    settings = parity_settings(request.getfixturevalue(name), tmp_path) | {"train.dropout": 0.3}
    more = {"device": "cuda", "train.cuda_graphs": True, "train.precision": "bf16"}
    job = resolve_unplanned(load_config(settings, more, {"output": tmp_path}))
    update = job.training.make(1, 0, 1)
    with engine_of(job) as engine:
        eager, captured, replayed = (engine.apply(update, 0).loss for _ in range(3))
        other = engine.apply(type(update)(2, update.passes), 0).loss
    assert eager == captured == replayed != other


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("graphs", [False, True])
def test_an_update_waits_for_the_card_only_to_read_its_loss(whisper, tmp_path, precision, graphs):
    more = {"device": "cuda", "train.cuda_graphs": graphs, "train.precision": precision}
    settings = parity_settings(whisper, tmp_path) | {"train.accumulation": 2}
    job = resolve_unplanned(load_config(settings, more, {"output": tmp_path}))
    update = job.training.make(1, 0, 1)
    with engine_of(job) as engine:
        for _ in range(2):
            engine.apply(update, 0)
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            torch.cuda.set_sync_debug_mode("warn")
            engine.apply(update, 0)
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(wait.message) for wait in waits) == 1


def engine_of(job):
    context = bare.alone("cuda")
    return closing(start_engine(job, context, calibrate(job, context, in_process), print))


def test_a_run_is_scored_and_probed_on_the_card(whisper, tmp_path):
    held_out = write_rows(tmp_path / "eval.jsonl", demo_clips(4, "eval"))
    settings = parity_settings(whisper, tmp_path) | {"data.eval": held_out, "skills.probe": True}
    _, on_cpu = run(settings, tmp_path / "cpu")
    _, on_card = run(settings, tmp_path / "card", device="cuda", train={"precision": "bf16"})
    scores = [
        [e.metrics["loss"] for e in run if isinstance(e, Scored)] for run in (on_cpu, on_card)
    ]
    assert scores[1] == pytest.approx(scores[0], rel=0.01) and len(scores[0]) > 1
    assert any(isinstance(event, Probed) for event in on_card)


def test_doctors_checks_pass():
    events, job = [], resolve_checkup(this_machine(with_gpus=True), workers=1)
    run_checkup(job, bare.alone("cuda"), in_process, events.append)
    checks = [event for event in events if isinstance(event, Checked)]
    print(*checks, sep="\n")
    assert len(checks) > 12 and [check for check in checks if check.status != "ok"] == []
