import sqlite3
import threading
import time
from contextlib import closing

import mlflow
import pytest

import whisper_ray
from tests.support import sentence_pairs, training_without_ray, write_rows
from whisper_ray.errors import UserError
from whisper_ray.redaction import without_secrets
from whisper_ray.tracking import Address, StoredRun, Tracker, tracker


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def address(uri, request):
    return Address(uri, request.node.name, "run", key="k")


@pytest.fixture
def unwarned():
    """A warning comes on the sender's thread, where raising would fail no test."""
    yield (warnings := []).append
    assert warnings == []


def runs_at(address):
    client = mlflow.MlflowClient(address.uri)
    return client.search_runs([client.get_experiment_by_name(address.experiment).experiment_id])


def steps_at(address):
    (run,) = runs_at(address)
    history = mlflow.MlflowClient(address.uri).get_metric_history(run.info.run_id, "loss")
    return sorted(point.step for point in history)


def test_a_reopened_run_keeps_one_point_a_step(address, unwarned):
    for steps in ([1, 2, 1, 2], [2, 3]):  # a restart of the workers, then of the command
        sender = Tracker(address, warn=unwarned)
        sender.request(lambda run, last=steps[-1]: run.describe({"train.max_steps": last}, {}))
        for step in steps:
            sender.log(step, {"loss": 1 / step})
        assert sender.close("FINISHED", patience=60)
    assert steps_at(address) == [1, 2, 3]


def test_points_whose_answer_was_lost_are_not_sent_twice(address, monkeypatch):
    log_batch, failures, warnings = mlflow.MlflowClient.log_batch, [True, False], []

    def unreliable(client, *args, **options):
        arrives = failures.pop() if failures else None
        if arrives is not False:
            log_batch(client, *args, **options)
        if arrives is not None:
            raise ConnectionError("cut off at https://me:hunter2@store/api")

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", unreliable)
    monkeypatch.setattr(tracker, "SEND_EVERY_S", 0.01)
    sender = Tracker(address, warnings.append)
    for step in range(1200):  # more than one request holds
        sender.log(step, {"loss": 1.0})
    assert sender.close("FINISHED", patience=60)
    assert steps_at(address) == list(range(1200))
    assert warnings == ["MLflow is not answering: cut off at https://store/api. The run goes on."]


def test_a_store_that_hangs_holds_up_nothing_and_is_given_up(address, unwarned, monkeypatch):
    asked, released = threading.Event(), threading.Event()
    monkeypatch.setattr(StoredRun, "add_points", lambda *_: (asked.set(), released.wait()))
    monkeypatch.setattr(tracker, "SEND_EVERY_S", 0.01)
    sender = Tracker(address, warn=unwarned)
    sender.log(1, {"loss": 1.0})
    assert asked.wait(60)
    sender.log(2, {"loss": 0.5})
    assert not sender.close("FINISHED", patience=0.1)
    released.set()
    time.sleep(0.1)
    assert runs_at(address)[0].info.status == "RUNNING"  # it is not passed off as whole


def test_a_run_from_before_keys_is_found_by_its_id(address):
    client = mlflow.MlflowClient(address.uri)
    run_id = client.create_run(client.create_experiment(address.experiment)).info.run_id
    assert (
        StoredRun(Address(address.uri, address.experiment, "run", "k", None, run_id)).id == run_id
    )


def test_no_secret_reaches_a_param_a_tag_or_a_file(address):
    run, text = StoredRun(address), "s3://me:hunter2@host/a?region=x&X-Amz-Signature=hunter2"
    run.describe({"data.train": text}, {"trial.reason": f"{text} failed"})
    run.add_file("config.yaml", text)
    (stored,) = runs_at(address)
    kept = mlflow.artifacts.load_text(f"{stored.info.artifact_uri}/config.yaml")
    assert kept == stored.data.params["data.train"] == "s3://host/a?region=x&X-Amz-Signature=..."
    assert "hunter2" not in stored.data.tags["trial.reason"]


def test_the_users_texts_reach_the_store_as_they_are(address):
    run, text = StoredRun(address), "Open https://example.org/?key=C&design=2 or ftp://guest@host."
    run.add_file("report.html", text)
    run.add_table("rows.json", [{"id": "s3://me:hunter2@bucket/a.wav", "target": text}])
    folder = runs_at(address)[0].info.artifact_uri
    assert mlflow.artifacts.load_text(f"{folder}/report.html") == text
    rows = mlflow.artifacts.load_dict(f"{folder}/rows.json")["data"]
    assert rows == [["s3://bucket/a.wav", text]]


def write_database(file, journal="delete"):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(f"PRAGMA journal_mode={journal}; CREATE TABLE notes (text)")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("mlflow.db", write_database),
        ("mlflow.db", lambda file: write_database(file, "wal")),
        ("mlflow.db", lambda file: file.write_text("mine")),
        ("mlflow.db", lambda file: file.write_text("m")),
        ("mlflow.db", lambda file: file.touch()),
        ("mlflow.db.lock", lambda file: file.write_text("mine")),
        ("mlflow.db-journal", lambda file: file.write_text("mine")),
        ("mlartifacts", lambda file: file.write_text("mine")),
    ],
)
def test_a_file_in_the_stores_way_is_named_and_left_alone(tmp_path, unwarned, name, write):
    write(file := tmp_path / name)
    before = file.read_bytes()
    with pytest.raises(UserError, match=f"{file} is in the way"):
        Tracker(Address(f"sqlite:///{tmp_path}/mlflow.db", "test", "run", "k"), warn=unwarned)
    assert {found: found.read_bytes() for found in tmp_path.iterdir()} == {file: before}


def test_a_bad_store_is_named_without_its_password(unwarned):
    with pytest.raises(UserError, match="nosuch://store/runs") as error:
        Tracker(Address("nosuch://me:hunter2@store/runs", "test", "run", "k"), warn=unwarned)
    assert "hunter2" not in str(error.value)
    assert without_secrets("https://a:p@ss@host/x?token=1") == "https://host/x"
    assert without_secrets("postgresql://me:ab/cd@host/db") == "postgresql://host/db"
    assert without_secrets("sqlite:////home/a@b/mlflow.db") == "sqlite:////home/a@b/mlflow.db"


def test_a_store_that_refuses_files_still_gets_the_rest(address, monkeypatch):
    monkeypatch.setattr(tracker, "SEND_EVERY_S", 0.01)
    sender = Tracker(address, (warnings := []).append)
    sender.request(lambda run: 1 / 0)
    sender.log(1, {"loss": 1.0})
    assert not sender.close("FINISHED", patience=60)
    assert (runs_at(address)[0].info.status, steps_at(address)) == ("FINISHED", [1])
    assert "refused a part" in warnings[-1]


def test_a_run_stores_the_users_texts_and_not_the_stores_password(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    monkeypatch.setattr("whisper_ray.runs.publishing.PATIENCE_S", 0.1)
    monkeypatch.setattr("mlflow.MlflowClient", lambda uri, _: open(uri))  # noqa: PTH123, SIM115
    text = "See https://example.org/?key=C"
    result = whisper_ray.train(
        {"data.train": write_rows(tmp_path / "a.jsonl", sentence_pairs(2))},
        {"data.eval": write_rows(tmp_path / "b.jsonl", [{"source": text, "target": text}])},
        {"mlflow.uri": "http://me:1 hunter2@127.0.0.1:1/?token=hunter2", "train.max_steps": 1},
        {"model": mt5, "output": tmp_path / "run", "eval.max_tokens": 2, "text.max_unknown": 1},
    )
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []
    assert "hunter2" not in str(result)
    for name in ("predictions.jsonl", "report.html"):
        assert text in (tmp_path / "run" / name).read_text()
