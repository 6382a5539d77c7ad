"""A stored result is reused only if all that it came from is the same."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

import whisper_ray
from tests.support import sentence_pairs, training_without_ray, write_rows
from whisper_ray.errors import UserError


def write_noise(path, seed):
    """A copy may keep the size and the time of what it replaces."""
    times = path.exists() and (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    soundfile.write(path, np.random.RandomState(seed).uniform(-0.3, 0.3, 16_000), 16_000)
    if times:
        os.utime(path, ns=times)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    rows = [{"path": f"{n}.wav", "text": "Aft."} for n in range(2)]
    table = write_rows(tmp_path / "corpus/train.jsonl", rows)
    for n in range(2):
        write_noise(table.parent / f"{n}.wav", n)
    return table.parent


def add_a_field(file, inside=lambda stored: stored):
    stored = json.loads(file.read_text())
    inside(stored)["from_a_later_release"] = 1
    file.write_text(json.dumps(stored))


def test_a_run_follows_its_audio_and_weights_and_not_their_place(corpus, whisper, tmp_path):
    base = shutil.copytree(whisper, tmp_path / "base")
    settings = {"model": base, "output": tmp_path / "run", "train.max_steps": 1}
    settings["skills.probe"] = False
    settings["data"] = {"train": corpus, "language": "en"}
    first = whisper_ray.train(settings)

    write_noise(corpus / "1.wav", 7)
    for steps in (1, 2):
        with pytest.raises(UserError, match=r"(?s)data\.train audio was.*overwrite=true"):
            whisper_ray.train(settings, f"train.max_steps={steps}")
    write_noise(corpus / "1.wav", 1)
    weights = {name: w + 1 for name, w in load_file(base / "model.safetensors").items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="the base model's content was"):
        whisper_ray.train(settings)

    moved = (f"data.train={corpus.rename(tmp_path / 'moved')}", f"model={whisper}")
    assert whisper_ray.train(settings, *moved) == first
    add_a_field(tmp_path / "run/run.json")
    manifest = tmp_path / "run/checkpoints/step-000000001/manifest.json"
    add_a_field(manifest, lambda stored: stored["shards"][0])
    before = (tmp_path / "run/metrics.jsonl").read_text()
    assert whisper_ray.train(settings, *moved, "train.max_steps=2")["steps"] == 2
    assert (tmp_path / "run/metrics.jsonl").read_text().startswith(before)


def test_predictions_follow_the_audio_and_not_its_place_or_time(corpus, whisper, tmp_path):
    settings = {"model": whisper, "output": tmp_path / "out", "eval.max_tokens": 2}
    first = whisper_ray.predict(settings, data={"input": corpus})
    moved = shutil.copytree(corpus, tmp_path / "moved", copy_function=shutil.copy)
    assert whisper_ray.predict(settings, data={"input": moved}) == first
    write_noise(moved / "0.wav", 7)
    with pytest.raises(UserError, match=r"(?s)a change in the audio.*overwrite=true"):
        whisper_ray.predict(settings, data={"input": moved})


def test_predictions_follow_every_file_of_the_model(mt5, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    model = Path(whisper_ray.export(model=mt5, export={"to": tmp_path / "model"})["path"])
    table = write_rows(tmp_path / "in.jsonl", sentence_pairs(1))
    settings = {"model": model, "data.input": table, "eval.max_tokens": 4}
    first = whisper_ray.predict(settings, output=tmp_path / "out")["predictions"]
    saved = json.loads((model / "whisper_ray.json").read_text())
    (model / "whisper_ray.json").write_text(json.dumps(saved | {"prefix": "a b c d e f g: "}))
    with pytest.raises(UserError, match="a change in the model's files"):
        whisper_ray.predict(settings, output=tmp_path / "out")

    weights = load_file(model / "model.safetensors")
    weights["lm_head.weight"] = torch.roll(weights["lm_head.weight"], 1, 0)
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    again = whisper_ray.predict(settings, output=tmp_path / "out", overwrite=True)["predictions"]
    assert again[0]["text"] != first[0]["text"]
    for _ in range(2):
        whisper_ray.predict(settings, output=tmp_path / "a.txt", overwrite=True)
    (tmp_path / "a.txt").write_text("corrected")
    with pytest.raises(UserError, match=r"a\.txt has been edited"):
        whisper_ray.predict(settings, output=tmp_path / "a.txt", overwrite=True)

    record = json.loads((model / "export.json").read_text())
    (model / "export.json").write_text(json.dumps(record | {"version": 2}))
    with pytest.raises(UserError, match="Upgrade whisper-ray"):
        whisper_ray.predict(settings)


def test_a_run_is_not_scored_on_what_it_learnt(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    table = write_rows(tmp_path / "corpus/pairs.jsonl", sentence_pairs(4))
    settings = {"data.eval": table, "eval.max_tokens": 2}
    result = whisper_ray.train(
        settings, "train.epochs=1", model=mt5, output=tmp_path / "run", data={"train": table}
    )
    assert result["examples_seen"] == 3
    scored = whisper_ray.evaluate(settings, model=mt5, eval={"against": tmp_path / "run/model"})
    assert (scored["examples"], scored["rejected"]) == (1, 3)
    assert scored["against"]["metrics"] == pytest.approx(result["final"])
    held = json.loads((tmp_path / "run/predictions.jsonl").read_text())["line"]
    write_rows(table, [pair for at, pair in enumerate(sentence_pairs(4), 1) if at != held])
    with pytest.raises(UserError, match=r"(?s)Every row of .* was trained on.*drop_overlap"):
        whisper_ray.evaluate(settings, model=tmp_path / "run")
    other = write_rows(tmp_path / "other.jsonl", sentence_pairs(9)[8:])
    with pytest.raises(UserError, match=r"Every row of .* was trained on"):
        whisper_ray.train(
            settings, model=tmp_path / "run", output=tmp_path / "next", data={"train": other}
        )
