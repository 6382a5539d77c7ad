"""What `tune` refuses before its first trial."""

import shutil
from types import SimpleNamespace

import pytest

import whisper_ray
from tests.support import sentence_pairs, write_rows
from tests.support.without_ray import press_ctrl_c
from whisper_ray.errors import UserError


@pytest.fixture
def tune(mt5, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr("whisper_ray.commands.tune._run_trials", lambda *_: press_ctrl_c())
    tables = [write_rows(tmp_path / f"{n}.jsonl", sentence_pairs(9)[n::3]) for n in range(3)]
    settings = {"model": mt5, "output": tmp_path / "sweep", "data.eval": tables[2]}
    return lambda *words: whisper_ray.tune(settings, {"tune.space.data.train": tables[:2]}, *words)


def test_a_sweep_is_refused_for_its_disk_and_for_a_change_in_any_corpus(
    tune, tmp_path, monkeypatch
):
    with pytest.raises(whisper_ray.Interrupted):
        tune()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(UserError, match="GiB free, and the sweep can take"):
        tune()
    write_rows(tmp_path / "1.jsonl", sentence_pairs(1))
    with pytest.raises(UserError, match=r"(?s)a different sweep.*1\.jsonl.*overwrite=true"):
        tune()
    with pytest.raises(UserError, match="GiB free"):
        tune("overwrite=true")
    assert (tmp_path / "sweep/sweep.json").is_file()
