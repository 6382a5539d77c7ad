"""What the first release stored opens and goes on. That release's own code writes it, from git."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import whisper_ray
from tests.support import largest_gap, saved_weights
from tests.support.without_ray import verbs_without_ray, watching

FIRST_RELEASE = "f8f1545"
TESTS = Path(__file__).parents[1]
JOBS = ["speech", "lora", "overlap"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    command = ["git", "-C", TESTS.parent, "rev-parse", "--verify", f"{FIRST_RELEASE}^{{commit}}"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"needs commit {FIRST_RELEASE}, which this clone lacks: git fetch --unshallow")
    source, root = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    archive = ["git", "-C", TESTS.parent, "archive", FIRST_RELEASE, "whisper_ray", "tests"]
    subprocess.run(["tar", "-x", "-C", source], input=subprocess.check_output(archive), check=True)
    environment = os.environ | {"PYTHONPATH": str(source), "WHISPER_RAY_CACHE": str(root / "cache")}
    environment.pop("MLFLOW_TRACKING_URI", None)
    builder = [sys.executable, TESTS / "support/build_first_release.py", root]
    subprocess.run(builder, cwd=root, env=environment, check=True)
    shutil.copytree(root / "outputs", root / "untouched")
    return root


@pytest.fixture
def old(built, monkeypatch):
    """Gives an output as that release left it, at the path that its files name."""
    verbs_without_ray(monkeypatch)
    monkeypatch.setenv("WHISPER_RAY_CACHE", str(built / "cache"))
    monkeypatch.chdir(built)
    outputs = json.loads((built / "built.json").read_text())
    for name in outputs:
        shutil.rmtree(built / "outputs" / name)
        shutil.copytree(built / "untouched" / name, built / "outputs" / name)
    return lambda name: SimpleNamespace(folder=built / "outputs" / name, **outputs[name])


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def losses(run):
    return {line["step"]: line["loss"] for line in lines(run / "metrics.jsonl") if "loss" in line}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def close_to(expected):
    return pytest.approx(expected, abs=1e-6)


def assert_ends_as(unbroken, folder, result):
    assert losses(folder) == close_to(losses(unbroken.folder))
    assert largest_gap(*map(saved_weights, (folder / "model", unbroken.folder / "model"))) < 1e-6
    assert (result["steps"], result["examples_seen"]) == (4, 16)
    for scores in ("baseline", "final"):
        assert result[scores]["loss"] == close_to(unbroken.result[scores]["loss"])


@pytest.mark.parametrize(
    ("job", "by"), [*((job, "its command") for job in JOBS), ("overlap", "its config.yaml")]
)
def test_a_stopped_run_ends_as_an_unbroken_one(old, job, by):
    run = old(f"{job}-stopped")
    with watching() as seen:
        result = whisper_ray.train(
            run.settings if by == "its command" else run.folder / "config.yaml"
        )
    assert seen.updates == [3, 4]
    assert_ends_as(old(f"{job}-unbroken"), run.folder, result)


@pytest.mark.parametrize("job", JOBS)
def test_a_finished_run_is_extended_twice(old, job):
    """The second time, the record is one that the present code has written."""
    run = old(f"{job}-finished")
    with watching() as seen:
        whisper_ray.train(run.settings, "train.max_steps=3")
        result = whisper_ray.train(run.settings, "train.max_steps=4")
        assert whisper_ray.train(run.folder / "config.yaml") == result
    assert seen.updates == [3, 4]
    assert result["mlflow_run_id"] == run.result["mlflow_run_id"]
    assert_ends_as(old(f"{job}-unbroken"), run.folder, result)


@pytest.mark.parametrize("job", JOBS)
def test_a_finished_run_gives_its_result_and_is_left_as_it_is(old, job):
    run = old(f"{job}-finished")
    before = contents(run.folder)
    with watching() as seen:
        for source in (run.settings, run.folder / "config.yaml"):
            assert whisper_ray.train(source).items() >= run.result.items()
    with pytest.raises(whisper_ray.UserError, match=r"train\.seed was 0"):
        whisper_ray.train(run.settings, "train.seed=1")
    with pytest.raises(whisper_ray.UserError, match=r"skills\.keep was False"):
        whisper_ray.train(run.settings, "skills.keep=true")
    assert not seen.updates
    assert [path for path, data in before.items() if path.read_bytes() != data] == []


@pytest.mark.parametrize("state", ["stopped", "unbroken"])
def test_overwrite_starts_again_and_removes_only_what_the_run_wrote(old, state):
    run = old(f"lora-{state}")
    mine = [run.folder / "notes.txt", run.folder / "checkpoints/step-000000002-keep/manifest.json"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    other = ("lora.rank=null", "train.max_steps=1", "train.seed=1")
    whisper_ray.train(run.settings, *other, overwrite=True)
    assert [file.read_text() for file in mine] == ["mine"] * 2
    assert not (run.folder / "adapter").exists()
    steps = sorted(folder.name for folder in (run.folder / "checkpoints").iterdir())
    assert steps == ["step-000000001", "step-000000002-keep"]
    whisper_ray.train(run.settings, *other, output=(fresh := run.folder.with_name(f"new-{state}")))
    assert losses(run.folder) == close_to(losses(fresh))


@pytest.mark.parametrize(
    ("job", "part"),
    [
        ("speech", "checkpoints/step-000000002"),
        ("lora", "."),
        ("lora", "checkpoints/step-000000002"),
        ("lora", "adapter"),
    ],
)
def test_a_stored_model_is_scored_run_and_exported(old, job, part, tmp_path):
    run, predicted = old(f"{job}-finished"), old(f"{job}-predicted")
    model = run.folder / part
    if part == "adapter":  # inside its run, it stands for the merged model
        model = shutil.copytree(model, tmp_path / "adapter")
    scoring = {key: run.settings.get(key) for key in ("data.eval", "data.language")}
    scored = whisper_ray.evaluate(scoring, "eval.max_tokens=2", model=model, output=tmp_path / "a")
    assert scored["metrics"]["loss"] == pytest.approx(run.result["final"]["loss"], abs=1e-5)
    rows = whisper_ray.predict(predicted.settings, model=model, output=tmp_path / "b")
    assert texts(rows) == texts(predicted.result)
    exported = whisper_ray.export(model=model, export={"to": tmp_path / "c"})
    assert largest_gap(*map(saved_weights, (exported["path"], run.folder / "model"))) < 1e-6


def texts(result):
    return [(row["id"], row["text"]) for row in result["predictions"]]


def test_a_stopped_run_stands_for_its_checkpoint(old, tmp_path):
    path = whisper_ray.export(model=old("lora-stopped").folder, export={"to": tmp_path})["path"]
    assert largest_gap(*map(saved_weights, (path, old("lora-finished").folder / "model"))) < 1e-6


@pytest.mark.parametrize("job", ["speech", "lora"])
def test_an_export_is_used_and_replaced(old, job):
    export, predicted = old(f"{job}-exported"), old(f"{job}-predicted")
    rows = whisper_ray.predict(predicted.settings, model=export.folder, output=None)
    assert texts(rows) == texts(predicted.result)
    longer = old(f"{job}-unbroken").folder
    assert whisper_ray.export(export.settings, model=longer)["step"] == 4
    assert largest_gap(*map(saved_weights, (export.folder, longer / "model"))) == 0


def test_an_exports_edited_card_is_not_replaced(old):
    export = old("lora-exported")
    (export.folder / "README.md").write_text("mine")
    with pytest.raises(whisper_ray.UserError, match=r"README\.md"):
        whisper_ray.export(export.settings)
    assert (export.folder / "README.md").read_text() == "mine"


@pytest.mark.parametrize("job", ["speech", "lora"])
def test_a_half_done_prediction_goes_on(old, job):
    half, whole = old(f"{job}-half-predicted"), old(f"{job}-predicted")
    assert len(lines(half.folder / "done.jsonl")) == 2
    with watching() as seen:
        result = whisper_ray.predict(half.settings)
    assert texts(result) == texts(whole.result)
    assert lines(half.folder / "predictions.jsonl") == result["predictions"]
    if job == "speech":  # texts may be made again: see the next test
        assert sum(map(len, seen.batches)) == 2
    with watching() as seen:
        assert whisper_ray.predict(half.settings) == result
    assert not seen.batches


def test_a_text_that_was_cut_short_does_not_pass_for_a_whole_one(old):
    """Without `eval.max_tokens`, that release stopped near the length of the training targets."""
    half = old("cut-short")
    (cut,) = lines(half.folder / "done.jsonl")
    whole = whisper_ray.predict(half.settings, output=None)
    assert whole["predictions"][cut["position"]]["text"] != cut["text"]
    assert texts(whisper_ray.predict(half.settings)) == texts(whole)


@pytest.mark.parametrize("job", ["speech", "lora"])
def test_a_finished_prediction_is_given_again(old, job):
    whole = old(f"{job}-predicted")
    assert texts(whisper_ray.predict(whole.settings)) == texts(whole.result)
    with pytest.raises(whisper_ray.UserError, match="holds other predictions"):
        whisper_ray.predict(whole.settings, "eval.beams=2")
    again = whisper_ray.predict(whole.settings, "eval.beams=2", "overwrite=true")
    assert lines(whole.folder / "predictions.jsonl") == again["predictions"]


def test_a_stopped_sweep_ends_as_an_unbroken_one(old):
    """Its corpora overlap, so a trial that begins only now must keep those rows too."""
    sweep, unbroken = old("sweep-stopped"), old("sweep-unbroken")
    with watching() as seen:
        result = whisper_ray.tune(sweep.settings)
    assert seen.updates == [3, 4, 1, 2, 3, 4]
    for trial in ("trials/trial-000", "trials/trial-001", "trials/trial-002"):
        assert losses(sweep.folder / trial) == close_to(losses(unbroken.folder / trial))
    assert ranking(result) == ranking(unbroken.result)
    assert result["final"]["loss"] == close_to(unbroken.result["final"]["loss"])
    assert result["best_trial"] != 0  # so the model that the first release saved has had to go
    assert list(sweep.folder.rglob("model")) == [Path(result["model_dir"])]
    assert not list(sweep.folder.rglob("checkpoints"))


def ranking(result):
    return [(trial["config"], trial["status"]) for trial in result["trials"]]


def test_a_finished_sweep_gives_its_ranking_and_a_config_that_trains(old):
    sweep = old("sweep-unbroken")
    with watching() as seen:
        assert ranking(whisper_ray.tune(sweep.settings)) == ranking(sweep.result)
    assert not seen.updates
    assert whisper_ray.train(sweep.result["best_config"])["steps"] == 4


def test_a_corpus_is_checked_again_beside_its_old_index(old, built, tmp_path):
    checked = old("checked")
    assert list((built / "cache").rglob("*.arrow"))
    report = whisper_ray.check(checked.settings, check={"to": tmp_path})
    for key in ("rows", "kept", "rejected", "hours", "fingerprint"):
        assert report[key] == checked.result[key]
