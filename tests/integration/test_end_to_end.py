"""Whole runs through the public API, on one real Ray with two CPUs."""

import re
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import mlflow
import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
import ray
import ray.data
import transformers
import yaml
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.util import placement_group, placement_group_table, remove_placement_group

import whisper_ray
from tests.support import (
    WHISPER,
    demo_clips,
    descendants,
    largest_gap,
    saved_weights,
    sentence_pairs,
    write_rows,
    write_tone,
)
from tests.support.reference import parity_settings, train_plainly
from whisper_ray import audio
from whisper_ray.cluster.nodes import start_private_ray
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.inference import running
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.launch import worker_group
from whisper_ray.launch.ray_train import RayTrainRun
from whisper_ray.locations import local_copy, locate
from whisper_ray.planner import host_memory
from whisper_ray.private import ray_internals
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import ShardWritten, Stepped
from whisper_ray.runs.recorder import Recorder
from whisper_ray.storage import RunFolder, read_json, read_json_lines, write_json_lines
from whisper_ray.streaming import shared_tables, stream
from whisper_ray.training import bare


@pytest.fixture(scope="module", autouse=True)
def shared_ray():
    start_private_ray(cpus=2)
    yield
    assert ray.is_initialized()  # a Ray that was running is left so
    ray.shutdown()


def on_phase(monkeypatch, title, action):
    begin = Terminal.begin

    def begin_and_act(self, shown, total=None):
        if shown == title:
            action()
        begin(self, shown, total)

    monkeypatch.setattr(Terminal, "begin", begin_and_act)


def on_checkpoints(monkeypatch, *actions):
    """Each action follows the first checkpoint of another group of workers."""
    record, begin, waiting, armed = Recorder.__call__, Recorder.begin, list(actions), []

    def arm(self, job):
        armed[:] = waiting[:1]
        return begin(self, job)

    def act(self, event):
        record(self, event)
        if armed and isinstance(event, ShardWritten):
            armed.clear()
            waiting.pop(0)()

    monkeypatch.setattr(Recorder, "begin", arm)
    monkeypatch.setattr(Recorder, "__call__", act)


def trainer():
    (found,) = descendants(psutil.Process(), "ray::RayTrainWorker")
    return found


def test_a_run_on_s3_outlives_a_stall_a_kill_and_a_sigterm(mt5, s3, tmp_path, monkeypatch):
    """With dropout on, it ends where an unbroken run does."""

    def as_on_its_own_ray(mailbox, cluster, placement):
        return RayTrainRun(mailbox, replace(cluster, is_private=True), placement)

    monkeypatch.setattr(worker_group, "RayTrainRun", as_on_its_own_ray)
    table = locate(s3.uri("corpus/train.jsonl"))
    write_json_lines(table, sentence_pairs(24))
    settings = {"model": mt5, "output": s3.uri("run"), "data.train": str(table)}
    settings |= {"train": {"batch_size": 4, "max_steps": 60, "dropout": 0.1}, "checkpoint.every": 6}
    settings |= {"mlflow.uri": f"sqlite:///{tmp_path}/mlflow.db"}
    warnings = []

    def freeze():
        assert trainer().nice() == psutil.Process().nice()
        assert not descendants(psutil.Process(), "ray::SynchronizationActor")
        trainer().suspend()
        monkeypatch.setattr(worker_group, "_PATIENCE_S", 2)

    def kill_once_stalled(_, message):
        warnings.append(message)
        if "No progress" in message:
            monkeypatch.setattr(worker_group, "_PATIENCE_S", 600)
            trainer().kill()

    monkeypatch.setattr(Terminal, "warn", kill_once_stalled)
    on_checkpoints(monkeypatch, freeze, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(whisper_ray.Interrupted, match=r"Update \d+ is saved"):
        whisper_ray.train(settings)
    assert re.search(r'(?s)No progress for \d+ s in "Training".*worker 0', warnings[0])
    assert re.search(r"workers were lost.*goes on after update \d+", warnings[1])
    assert {group["state"] for group in placement_group_table().values()} == {"REMOVED"}

    result, folder = whisper_ray.train(settings), RunFolder(locate(settings["output"]))
    resolved = yaml.safe_load(folder.config.read_bytes())
    job = resolve_unplanned(
        load_config(resolved, {"output": tmp_path / "unbroken", "checkpoint.keep": 0})
    )
    expected = [event.loss for event in bare.run(job) if isinstance(event, Stepped)]
    assert [line["loss"] for line in read_json_lines(folder.metrics)] == pytest.approx(
        expected, abs=1e-5
    )
    with local_copy(locate(result["model_dir"])) as model:
        assert largest_gap(saved_weights(model), saved_weights(job.folder.model)) < 1e-5
    assert len(list(folder.checkpoints.iterdir())) == 2
    client = mlflow.MlflowClient(result["mlflow_uri"])
    (run,) = client.search_runs([client.get_experiment_by_name("whisper-ray").experiment_id])
    points = client.get_metric_history(run.info.run_id, "loss")
    assert sorted(point.step for point in points) == list(range(1, 61))


def test_two_zero3_workers_match_plain_pytorch_across_an_outage(whisper, tmp_path, monkeypatch):
    """A file vanishes, the run stops, and one ZeRO-0 worker then ends it as if nothing had."""
    settings = parity_settings(whisper, tmp_path)
    weights, losses = train_plainly(settings, tmp_path)
    clips = demo_clips(49)
    (last,) = Schedule(49, 24, settings["train.seed"]).examples(3)  # no earlier step reads it
    fragile = Path(shutil.copy(clips[last]["path"], tmp_path))
    clips[last]["path"] = str(fragile)
    write_rows(settings["data.train"], clips)
    folder = RunFolder(tmp_path / "run")
    settings |= {
        "output": folder.path,
        "data.eval": write_rows(tmp_path / "eval.jsonl", demo_clips(5, "eval")),
        "eval.batch_size": 2,
        "eval.every": 2,
        "eval.metric": "loss",
        "checkpoint.every": 1,
    }

    with monkeypatch.context() as patch:
        on_phase(patch, "Joining Ray", lambda: fragile.rename(tmp_path / "away"))
        with pytest.raises(whisper_ray.RunError, match=f"{fragile.name} could not be read in 4"):
            whisper_ray.train(settings, workers=2, zero={"stage": 3})
    assert [row["line"] for row in read_json_lines(folder.predictions)] == [1, 2, 3, 4, 5]
    assert len(read_json(folder.checkpoints / "step-000000002/manifest.json")["shards"]) == 2

    (tmp_path / "away").rename(fragile)
    result = whisper_ray.train(settings)
    assert largest_gap(saved_weights(result["model_dir"]), weights) < 1e-5
    assert (result["steps"], result["model_step"], result["examples_seen"]) == (4, 4, 73)
    assert result["final"]["loss"] < result["baseline"]["loss"]
    assert {"startup", "train", "data_wait", "eval", "checkpoint"} <= result["seconds"].keys()
    lines = read_json_lines(folder.metrics)
    assert [line["loss"] for line in lines if "loss" in line] == pytest.approx(losses, abs=1e-5)
    assert [line["step"] for line in lines if "eval_cer" in line] == [0, 2, 4]

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("whisper-ray").experiment_id])
    assert (run.info.run_id, run.info.status) == (result["mlflow_run_id"], "FINISHED")
    assert run.data.params["train.batch_size"] == "24"
    assert {"eval_cer", "examples_per_second", "seconds_data_wait"} <= run.data.metrics.keys()
    assert sorted(p.step for p in client.get_metric_history(run.info.run_id, "loss")) == [
        1,
        2,
        3,
        4,
    ]

    assert whisper_ray.train(folder.config) == result  # finished, and left as it is
    with pytest.raises(whisper_ray.UserError, match=r"train\.seed was \d, and is now 0"):
        whisper_ray.train(settings, "train.seed=0")
    write_rows(settings["data.train"], clips[::-1])
    with pytest.raises(whisper_ray.UserError, match=r"data\.train was 49 rows"):
        whisper_ray.train(settings)


def test_a_ruinous_run_is_flagged_and_stock_tools_agree_on_its_model(tmp_path, monkeypatch):
    """The real whisper-tiny. One training file and one evaluation file rot after the check."""
    rotting = write_tone(tmp_path / "rots.wav")
    extra = [{"path": str(rotting), "text": "Gone."}]
    held_out = demo_clips(2, "eval")
    on_phase(monkeypatch, "Joining Ray", lambda: rotting.write_bytes(b"not audio" * 100))
    table = ray.data.from_items(demo_clips(3) + extra)
    result = whisper_ray.train(
        model=WHISPER,
        output=tmp_path / "run",
        data={
            "train": table,
            "eval": write_rows(tmp_path / "eval.jsonl", held_out + extra),
            "language": "Dutch",
            "drop_overlap": [],
        },
        train={"max_steps": 2, "learning_rate": 0.01},
        checkpoint={"keep": 0},
        decode={"vad": False, "retries": 0},
    )
    assert (result["examples_seen"], result["skipped"]) == (6, 2)
    base, warnings = result["skills"]["baseline"], " ".join(result["warnings"])
    assert (base["invented_text"], base["language_detected"]) == (0, 1) and base["other_cer"] < 0.1
    assert "lost a skill (CER in other languages)" in warnings
    assert "1 of the 3 rows of data.eval have their audio in data.train" in warnings
    assert "made the model worse" in warnings
    folder = RunFolder(tmp_path / "run")
    assert {(row["split"], row["line"]) for row in read_json_lines(folder.rejected)} == {
        ("train", 4),
        ("eval", 3),
    }
    assert yaml.safe_load(folder.config.read_text())["speech"]["layout"] == "pack"

    pipe = transformers.pipeline("automatic-speech-recognition", result["model_dir"])
    assert pipe.model.generation_config.language == "nl"
    stock = pipe(audio.load(held_out[0]["path"]))["text"].strip()
    assert stock == read_json_lines(folder.predictions)[0]["prediction"]


def test_retrieval_is_learnt_extended_and_evaluated_from_its_folder(mt5, tmp_path, monkeypatch):
    documents = [{"text_id": 7 * n, "text": clip["text"]} for n, clip in enumerate(demo_clips(24))]
    table = write_rows(tmp_path / "documents.json", documents)
    settings = {"model": mt5, "output": tmp_path / "run", "data": {"train": table, "eval": table}}
    settings["data"]["drop_overlap"] = []  # it is asked for what it has learnt by heart
    settings["train"] = {"batch_size": 24, "learning_rate": 0.02, "dropout": 0}
    settings["retrieval"] = {"queries_per_word": 0}
    settings["train"]["relative_rates"] = False
    first = whisper_ray.train(settings, "train.epochs=20")
    with monkeypatch.context() as patch:  # as the kernel would, for want of memory
        on_checkpoints(
            patch, lambda: (patch.setattr(host_memory, "kills", lambda: 10**6), trainer().kill())
        )
        result = whisper_ray.train(settings, "train.epochs=80", "checkpoint.every=10")
    (restart,) = result["restarts"]
    assert re.search(r"Memory ran out.*train.micro_batch_size=12", restart)
    updates = [line for line in read_json_lines(tmp_path / "run/metrics.jsonl") if "loss" in line]
    assert updates[-1]["passes"] > updates[0]["passes"]
    assert updates[-1]["learning_rate"] == 0.02
    assert (result["task"], result["steps"], result["examples_seen"]) == ("retrieval", 80, 1920)
    assert (result["baseline"], result["mlflow_run_id"]) == (
        first["baseline"],
        first["mlflow_run_id"],
    )
    assert result["baseline"]["hits_at_1"] < 0.2 < 0.8 < result["final"]["hits_at_1"]

    # Something else holds both CPUs, until the wait has been explained.
    hog, warnings = placement_group([{"CPU": 2}]), []
    hog.wait(60)
    monkeypatch.setattr(worker_group, "_PATIENCE_S", 1)

    def free_once_explained(_, message):
        warnings.append(message)
        if "have not started" in message:
            remove_placement_group(hog)

    monkeypatch.setattr(Terminal, "warn", free_once_explained)
    scored = whisper_ray.evaluate(
        model=tmp_path / "run", data={"eval": table, "drop_overlap": []}, output=tmp_path
    )
    assert "24 rows of data.eval are in what" in warnings[0]
    assert "The workers have not started. They need 1 CPU (0 free)" in warnings[1]
    assert (scored["examples"], scored["metrics"]) == (24, pytest.approx(result["final"]))
    for row in read_json_lines(Path(scored["predictions_file"])):
        assert len(set(row["prediction"]) & {str(d["text_id"]) for d in documents}) == 10
    assert (
        scored["intervals"]["mrr"][0] <= scored["metrics"]["mrr"] <= scored["intervals"]["mrr"][1]
    )

    query = write_rows(tmp_path / "query.jsonl", [{"query": documents[0]["text"]}])
    (found,) = whisper_ray.predict(model=tmp_path / "run", data={"input": query})["predictions"]
    ids, scores = zip(*(entry.values() for entry in found["ranking"]), strict=True)
    assert list(ids) == read_json_lines(Path(scored["predictions_file"]))[0]["prediction"]
    assert found["text"] == ids[0] and list(scores) == sorted(scores, reverse=True)


def test_doctor_passes_here():
    found = whisper_ray.doctor(device="cpu")
    statuses = {check["name"].partition(" on ")[0]: check["status"] for check in found["checks"]}
    assert found["ok"] and statuses.pop("compiler") in ("ok", "warning")
    assert set(statuses.values()) == {"ok"} and len(statuses) == 11


def test_our_ray_listens_on_loopback_and_runs_no_usage_module():
    sockets, commands = [], []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # an earlier test's worker, on its way out
            sockets += [s for s in process.net_connections() if s.status == "LISTEN"]
            commands += process.cmdline()
    assert sockets
    assert {s.laddr.ip for s in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not re.search("UsageStatsHead|ray::DashboardAgent", " ".join(commands))
    assert ray_internals.autoscaler_refuses("nothing") is None  # its private names are still there


def test_a_request_that_the_cluster_cannot_meet_fails_with_the_figures(mt5, tmp_path):
    settings = parity_settings(mt5, tmp_path) | {"output": tmp_path / "run"}
    with pytest.raises(whisper_ray.UserError, match="needs 99 GPUs, and the cluster has"):
        whisper_ray.train(settings, device="cuda", workers=99)


def test_a_stream_is_ordered_bounded_and_parallel_with_large_items(tmp_path, monkeypatch):
    class Megabytes:
        def make(self, number, rank, ranks):
            (tmp_path / str(number)).touch()
            while number == 101 and not (tmp_path / "106").exists():  # another task's item
                time.sleep(0.05)
            return number, bytes(2**20)

    monkeypatch.setattr(stream, "_ITEMS_PER_DATASET", 120)
    items = stream.RayStreams(lambda: ({"num_cpus": 0.5}, 2), print)(
        Megabytes(), range(3, 143), 0, 1
    )
    seen = [next(items)[0] for _ in range(3)]
    time.sleep(3)  # time enough to make them all, if nothing held it back
    rounds, update_metrics = [], StreamingExecutor.update_metrics
    monkeypatch.setattr(
        StreamingExecutor, "update_metrics", lambda *args: rounds.append(update_metrics(*args))
    )
    time.sleep(2)
    assert 0 < len(rounds) < 50  # held back, the scheduler rests. In a hurry it would make 100
    assert len(list(tmp_path.iterdir())) < 60
    assert seen + [number for number, _ in items] == list(range(3, 143))


@pytest.mark.parametrize(("folder", "files"), [(None, 0), (".", 1), ("unwritable", 0)])
def test_a_table_that_is_passed_on_is_stored_once(tmp_path, folder, files):
    table = pa.table({"n": range(100_000)})
    sent = {"index": table, "again": table, "part": table.slice(5, 2)}
    first = shared_tables.put(sent, folder and tmp_path / folder)
    job = shared_tables.get(first)
    assert job == sent
    second = shared_tables.put([job["index"]])
    assert shared_tables.get(second) == [table]
    (place,), (same,) = (ray.get(each)[1].values() for each in (first, second))
    assert (place, len(list(tmp_path.iterdir()))) == (same, files)


def test_a_stopped_sweep_goes_on_and_its_winner_can_be_repeated(mt5, tmp_path, monkeypatch):
    table, output = write_rows(tmp_path / "pairs.jsonl", sentence_pairs(12)), tmp_path / "sweep"
    settings = {"model": mt5, "output": output, "data": {"train": table, "eval": table}}
    settings["data"]["drop_overlap"] = []
    settings |= {"train.batch_size": 4, "eval": {"metric": "loss", "max_tokens": 2}}
    space = {"train.learning_rate": [3e-4, 1e-6, 1e-2, 1e30], "train.accumulation": [1, 2]}
    settings |= {"tune": {"search": "grid", "space": space}, "mlflow.register_as": "tuned"}
    said = []

    def stop_in_the_third_trial(_, line):
        said.append(line)
        if sum(line.startswith("Trial 2:") for line in said) == 1 and line.startswith("Trial 2:"):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Terminal, "say", stop_in_the_third_trial)
    with pytest.raises(whisper_ray.Interrupted, match="Stopped after 2 trials"):
        whisper_ray.tune(settings)
    result = whisper_ray.tune(settings)
    assert [sum(line.startswith(f"Trial {n}:") for line in said) for n in range(3)] == [1, 1, 2]
    learning = [trial for trial in result["trials"] if trial["kind"] == "learning"]
    statuses = {trial["config"]["train.learning_rate"]: trial["status"] for trial in learning}
    assert statuses == {1e-2: "finished", 3e-4: "finished", 1e-6: "stopped", 1e30: "diverged"}
    assert [path.parent for path in output.rglob("model")] == [Path(result["model_dir"]).parent]
    assert not list(output.rglob("checkpoints"))
    assert {group["state"] for group in placement_group_table().values()} == {"REMOVED"}

    # Its workers had run other trials before, and that must leave no trace.
    as_it_learnt = {"train.accumulation": 1, "checkpoint.keep": 0}  # dropout is drawn by pass
    job = resolve_unplanned(load_config(result["best_config"], as_it_learnt))
    bare.run(job)
    assert largest_gap(saved_weights(job.folder.model), saved_weights(result["model_dir"])) < 1e-5

    client = mlflow.MlflowClient(result["mlflow_uri"], result["mlflow_uri"])
    runs = client.search_runs([client.get_experiment_by_name("whisper-ray").experiment_id])
    ends = {"finished": "FINISHED", "stopped": "KILLED", "diverged": "FAILED"}
    assert {
        r.info.run_id: (r.info.status, r.data.tags.get("mlflow.parentRunId")) for r in runs
    } == {
        result["mlflow_run_id"]: ("FINISHED", None),
        **{
            t["mlflow_run_id"]: (ends[t["status"]], result["mlflow_run_id"])
            for t in result["trials"]
        },
    }
    (version,) = client.search_model_versions("name = 'tuned'")
    assert version.run_id == learning[0]["mlflow_run_id"]


def test_ray_predicts_from_parquet_what_one_process_does(whisper, tmp_path, monkeypatch):
    rows = [{"audio": {"bytes": Path(clip["path"]).read_bytes()}} for clip in demo_clips(6)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", 2)
    settings = {"model": whisper, "data.input": tmp_path / "a.parquet", "eval.batch_size": 2}
    spread = whisper_ray.predict(settings)["predictions"]
    monkeypatch.setattr(running, "running_ray", lambda: False)
    assert len(spread) == 6 and whisper_ray.predict(settings)["predictions"] == spread
