"""Running `train` again on a folder. The driver and the loop are real, and share this process."""

import shutil
import sys

import mlflow
import pytest
import torch

import whisper_ray
from tests.support import (
    demo_clips,
    largest_gap,
    saved_weights,
    sentence_pairs,
    training_without_ray,
    write_rows,
    write_tone,
)
from whisper_ray.config import load_config
from whisper_ray.data.types import Skip
from whisper_ray.errors import UserError
from whisper_ray.metrics import Tally
from whisper_ray.planner import hardware
from whisper_ray.runs import publishing
from whisper_ray.runs.events import Skipped
from whisper_ray.runs.recorder import Recorder
from whisper_ray.storage import RunFolder, read_json_lines
from whisper_ray.tasks.text.task import TextTask
from whisper_ray.tracking import StoredRun
from whisper_ray.training.stepper import Stepper


@pytest.fixture
def train(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    table = write_rows(tmp_path / "train.jsonl", sentence_pairs(2))
    settings = {"model": mt5, "output": tmp_path / "run", "device": "cpu", "eval.max_tokens": 2}
    settings |= {
        "data": {"train": table, "eval": table, "drop_overlap": []},
        "checkpoint.background": False,
    }
    return lambda words: whisper_ray.train(settings, *words.split())


def script_scores(monkeypatch, by_step):
    stepping, at = Stepper.take, [0]
    monkeypatch.setattr(Stepper, "take", lambda *args: (at.append(args[-1]), stepping(*args)))
    monkeypatch.setattr(
        TextTask, "tally", lambda _, rows, __: {"chrf": Tally.mean([by_step[at[-1]]] * len(rows))}
    )


def test_the_best_model_outlives_every_way_of_going_on(train, tmp_path, monkeypatch):
    script_scores(monkeypatch, [0, 9, 3, 2, 1, 10])
    first = train("train.max_steps=3 eval.every=1 eval.patience=1")
    assert (first["steps"], first["model_step"], first["stopped_early"]) == (2, 1, True)
    best = {name: weight.clone() for name, weight in saved_weights(first["model_dir"]).items()}
    assert train("train.max_steps=9 eval.every=1 eval.patience=1") == first
    with pytest.raises(UserError, match="the best model would be forgotten"):
        train("train.max_steps=3")

    shutil.rmtree(tmp_path / "run/checkpoints/step-000000001")
    patient = train("train.max_steps=3 eval.every=1")
    assert (patient["steps"], patient["model_step"], patient["stopped_early"]) == (3, 1, False)
    assert largest_gap(saved_weights(patient["model_dir"]), best) == 0

    shutil.rmtree(tmp_path / "run/model")
    lost = train("train.max_steps=4 eval.every=1")
    assert lost["model_step"] == 4
    assert "Update 1 scored best, but its checkpoint is lost" in lost["warnings"][-1]
    assert train("train.max_steps=5 eval.every=100")["model_step"] == 5  # scored, as it has rivals


def test_a_finished_run_is_not_erased_to_extend_it(train, capsys):
    first = train("train.max_steps=1 checkpoint.keep=0 eval.every=1")
    assert "the model is the last update's" in capsys.readouterr().err
    with pytest.raises(UserError, match="no whole checkpoint to extend it from"):
        train("train.max_steps=2 eval.every=1")
    assert train("train.max_steps=1 eval.every=1") == first


def test_adapters_never_meet_another_base_model(train, mt5, tmp_path):
    base = shutil.copytree(mt5, tmp_path / "base")
    train(f"model={base} lora.rank=2 train.max_steps=1")
    weights = torch.load(mt5 / "pytorch_model.bin")
    weights["lm_head.weight"] += 1
    (base / "pytorch_model.bin").unlink()
    torch.save(weights, base / "pytorch_model.bin")
    with pytest.raises(UserError, match="the base model's content"):
        train(f"model={base} lora.rank=2 train.max_steps=2")


def test_what_a_server_missed_is_sent_by_the_next_command(train, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "PATIENCE_S", 0.1)
    with monkeypatch.context() as outage:
        outage.setattr(StoredRun, "add_points", lambda *_: 1 / 0)
        first = train("train.max_steps=2")
    monkeypatch.setattr(publishing, "PATIENCE_S", 60)
    client, run_id = mlflow.MlflowClient(first["mlflow_uri"]), first["mlflow_run_id"]
    assert not client.get_metric_history(run_id, "loss")
    assert train("train.max_steps=2 mlflow.log_model=true") == first
    assert [point.step for point in client.get_metric_history(run_id, "loss")] == [1, 2]
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert {"version.torch", "data.train.fingerprint"} <= run.data.tags.keys()
    files = {file.path for file in client.list_artifacts(run_id)}
    assert files == {"config.yaml", "plan.json", "predictions-2.json", "report.html", "model"}

    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the code
    served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    sources = [pair["source"] for pair in sentence_pairs(2)]
    scored = [row["prediction"] for row in read_json_lines(tmp_path / "run/predictions.jsonl")]
    for written, start in zip(served.predict({"text": sources}), scored, strict=True):
        assert start and written.startswith(start)


@pytest.mark.parametrize("crop", ["false", "true"])
def test_a_run_goes_on_cropping_as_it_began(train, whisper, tmp_path, crop):
    table = write_rows(tmp_path / "clips.jsonl", demo_clips(18))
    words = f"model={whisper} data.train={table} data.eval=null data.language=en speech.lone=0"
    words += " train.batch_size=18 train.decay=constant train.warmup=0 skills.probe=false"
    words += " train.learning_rate=1e-4"  # the default follows the length of the first start

    def losses(name):
        return [row["loss"] for row in read_json_lines(tmp_path / name / "metrics.jsonl")]

    train(f"{words} train.max_steps=1 speech.crop={crop}")
    train(f"{words} train.max_steps=2")
    train(f"{words} train.max_steps=3")
    train(f"{words} train.max_steps=3 speech.crop={crop} output={tmp_path}/unbroken")
    train(f"{words} train.max_steps=1 output={tmp_path}/auto")
    assert losses("run") == losses("unbroken")
    assert losses("auto")[0] != losses("unbroken")[0]


def test_a_run_keeps_the_precision_of_its_first_cpu_until_it_is_told_fp32(train, monkeypatch):
    def precision(has_bf16, words):
        monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: has_bf16)
        plan = train(f"data.eval=null {words}")["plan"]
        return plan["precision"], "emulates" in "".join(plan["notes"])

    assert precision(True, "train.max_steps=1") == ("bf16", False)
    assert precision(False, "train.max_steps=2") == ("bf16", True)
    assert precision(False, "train.max_steps=3 train.precision=fp32") == ("fp32", False)
    assert precision(True, "train.max_steps=4") == ("fp32", False)


def test_a_run_remembers_how_its_corpora_are_read_and_which_noise(train, whisper, tmp_path):
    table, run = write_rows(tmp_path / "clips.jsonl", demo_clips(1)), RunFolder(tmp_path / "run")
    write_tone(tmp_path / "noise/a.wav")
    words = f"model={whisper} data.train=[{table}] data.eval=null data.language=de"
    words += " skills.probe=false"
    words += f" data.translate=true augment.noise=1 augment.noise_folder={tmp_path}/noise"
    train(f"{words} train.max_steps=1")
    ((_, reading),) = load_config(run.config).data.corpora("train")
    assert reading.translate

    write_tone(tmp_path / "noise/a.wav", seconds=2)
    with pytest.raises(UserError, match="the noise's audio was "):
        train(f"{words} train.max_steps=2")
    write_tone(tmp_path / "noise/b.wav")
    with pytest.raises(UserError, match="the noise was 1 file "):
        train(f"{words} train.max_steps=2")


def test_a_large_training_set_does_not_excuse_a_ruined_evaluation_set(train, tmp_path, monkeypatch):
    table = write_rows(tmp_path / "large.jsonl", sentence_pairs(150))
    held_out, begin = write_rows(tmp_path / "small.jsonl", sentence_pairs(12)), Recorder.begin

    def begin_and_lose_them(recorder, job):
        begin(recorder, job)
        for line in range(11):
            recorder(Skipped("eval", Skip(line, "clip", "it cannot be decoded")))

    monkeypatch.setattr(Recorder, "begin", begin_and_lose_them)
    with pytest.raises(UserError, match=r"In data\.eval, 11 of 12 files"):
        train(f"data.train={table} data.eval={held_out}")
