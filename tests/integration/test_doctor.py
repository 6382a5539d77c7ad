"""`doctor`'s checks can fail, and say what to do. `test_end_to_end.py` runs it whole."""

import json
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import whisper_ray
from benchmarks.throughput import card
from tests.support import sentence_pairs, write_rows
from whisper_ray.cli import app
from whisper_ray.job.feeds import in_process
from whisper_ray.job.resolve import resolve_checkup
from whisper_ray.planner import cuda
from whisper_ray.planner.hardware import this_machine
from whisper_ray.runs.events import Checked
from whisper_ray.tasks.speech.varlen import attention
from whisper_ray.training import bare
from whisper_ray.training.checkup import run_checkup
from whisper_ray.training.engine.zero import ZeroEngine


@pytest.fixture
def card_without_cuda(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr(cuda, "installed_cards", lambda: [cuda.InstalledCard("L4", "580.1", 8.9)])
    monkeypatch.setattr(torch.version, "cuda", None)


def test_a_torch_that_cannot_use_the_card_fails_doctor(card_without_cuda):
    result = CliRunner().invoke(app, ["doctor", "--json"])
    found = json.loads(result.stdout)
    (failed,) = (check for check in found["checks"] if check["status"] == "failed")
    assert (result.exit_code, found["ok"], failed["name"]) == (1, False, "torch build")
    assert "Install a build for CUDA" in failed["detail"] and failed["detail"] in result.stderr


def test_it_stops_a_run_too_which_would_otherwise_crawl(card_without_cuda, mt5, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", sentence_pairs(2))
    with pytest.raises(whisper_ray.UserError, match=r"(?s)There is a L4.*set device=cpu"):
        whisper_ray.train(model=mt5, data={"train": table}, output=tmp_path / "run")


def test_a_stage_that_learns_nothing_and_a_plan_that_is_too_small_are_found(monkeypatch):
    step = ZeroEngine._step
    monkeypatch.setattr(ZeroEngine, "_step", lambda e, rate: step(e, rate * (not e.shards_weights)))
    job, events = resolve_checkup(this_machine(with_gpus=False), workers=1), []
    job = replace(job, planned_bytes=2**20, heaviest=job.heaviest._replace(source=20, target=2))
    run_checkup(job, bare.alone(), in_process, events.append)
    failed = {e.name: e.detail for e in events if isinstance(e, Checked) and e.status != "ok"}
    assert [*failed] == ["memory", "an update with train.precision=fp32 zero.stage=3"]
    assert "train.micro_batch_size" in failed["memory"]


def test_the_cards_command_passes_on_a_cpu_unless_a_gradient_is_wrong(monkeypatch, capsys):
    words = ["--models", "toy", "--batch-size", "3", "--rounds", "1", "--warm-up", "1"]
    assert card.main([*words, "--updates", "1"]) == []
    assert "| toy | **" in capsys.readouterr().out
    attend = attention.attend
    monkeypatch.setattr(attention, "attend", lambda *given: attend(*given[:4], False, 0))
    monkeypatch.setattr(card.Comparison, "peers", lambda _: [1, 1])
    assert card.main([*words, "--updates", "1"]) == ["toy's gradients are not the stock model's."]
