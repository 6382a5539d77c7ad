"""Harms real runs of a tiny random mT5, and compares each with an unbroken one.

    python -m benchmarks.resilience.faults [matrix] [outage] [layouts] [kills]

`matrix` mounts a small tmpfs, and so needs root. `outage` needs `minio` on the PATH.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow

from benchmarks.harness.command import Command
from benchmarks.harness.measure import print_table
from tests.support import largest_gap, make_t5, saved_weights, sentence_pairs, write_rows
from tests.support.s3 import CREDENTIALS, S3Server
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.locations import is_partial, local_copy
from whisper_ray.runs.events import Stepped
from whisper_ray.storage import read_json_lines
from whisper_ray.training import bare

ROWS, BATCH, EVERY = 96, 8, 4
TRAINER, DATA_TASK = "ray::RayTrainWorker", "ray::MapBatches"

Settings = dict[str, Any]
Rows = Iterator[list[str]]


def kill_a_worker(run: Command) -> str:
    run.named(TRAINER)[0].kill()
    return "goes on by itself"


def kill_a_data_task(run: Command) -> str:
    while True:  # a task is short, so its process is held still to be sure of catching it in one
        task = run.wait_until(lambda: run.named(DATA_TASK), every=0)[0]
        task.suspend()
        if task in run.named(DATA_TASK):
            task.kill()
            return "goes on by itself"
        task.resume()


def kill_everything(run: Command) -> str:
    run.kill_all()
    run.start()
    return "goes on when run again"


def unfinished_shards(run: Command) -> list[Path]:
    """A manifest or a record has such a name too while it is written, but is far smaller."""
    with suppress(OSError):
        files = Path(str(run.folder.checkpoints)).glob("*/*")
        return [file for file in files if is_partial(file.name) and file.stat().st_size > 2**16]
    return []


def kill_in_mid_save(run: Command) -> str:
    (worker,) = run.named(TRAINER)
    while True:
        part = run.wait_until(lambda: unfinished_shards(run), every=0)[0]
        worker.suspend()
        if part.exists():
            return kill_everything(run)
        worker.resume()


def truncate_the_newest_shard(run: Command) -> str:
    run.kill_all()
    (shard,) = run.folder.checkpoints.glob(f"*{run.saved_step():06d}/rank-*")
    os.truncate(shard, shard.stat().st_size // 2)
    run.start()
    return "goes on from the one before, when run again"


def fill_the_disk(run: Command) -> str:
    ballast = run.folder.path.parent / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while run.process.poll() is None:
            file.write(bytes(2**20))
    error = run.end()["error"].splitlines()[0].rpartition(": ")[2]
    ballast.unlink()
    run.start()
    return f'stops ("{error}"), and goes on when run again'


def signal_the_group(number: int) -> Callable[[Command], str]:
    def send(run: Command) -> str:
        seconds, left = run.signal_group(number)
        lost = len(read_json_lines(run.folder.metrics)) - run.saved_step()
        run.start()
        return (
            f"leaves in {seconds:.0f} s, with {lost} recorded updates lost, {left} processes left"
        )

    return send


FAULTS = {
    "SIGKILL of a data task": kill_a_data_task,
    "SIGKILL of a worker": kill_a_worker,
    "SIGKILL of every process": kill_everything,
    "SIGKILL in mid-save": kill_in_mid_save,
    "a truncated shard in the newest checkpoint": truncate_the_newest_shard,
    "a full disk": fill_the_disk,
    "SIGTERM to the process group": signal_the_group(signal.SIGTERM),
    "Ctrl-C": signal_the_group(signal.SIGINT),
}


def matrix(settings: Settings, scratch: Path) -> Rows:
    """One run suffers each in turn."""
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", disk], check=True)
    try:
        run = Command(settings | {"output": disk / "run", "train.epochs": 14})
        outcomes, step = {}, 0
        for name, harm in FAULTS.items():
            run.wait_for_checkpoint(step + 3 * EVERY)
            outcomes[name], step = harm(run), run.saved_step()
        gaps = compare(run, scratch)
        yield from ([name, outcome, *gaps] for name, outcome in outcomes.items())
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def outage(settings: Settings, scratch: Path) -> Rows:
    os.environ.update(CREDENTIALS)
    server = S3Server(scratch / "s3")
    server.start()
    try:
        run = Command(settings | {"output": server.uri("run"), "train.epochs": 3})
        run.wait_for_checkpoint(2 * EVERY)
        server.stop()
        time.sleep(30)
        server.start()
        yield ["S3 down for 30 s", "waits, and goes on by itself", *compare(run, scratch)]
    finally:
        server.stop()


def layouts(settings: Settings, scratch: Path) -> Rows:
    settings = settings | {"output": scratch / "layouts", "train.dropout": 0, "train.epochs": 4}
    run = Command(settings | {"workers": 2, "zero.stage": 3})
    for workers, stage in ((1, 0), (2, 2)):
        run.wait_for_checkpoint(run.saved_step() + 2 * EVERY)
        run.kill_all()
        run = Command(settings | {"workers": workers, "zero.stage": stage})
    name = "2 workers at stage 3, then 1 at stage 0, then 2 at stage 2; dropout off"
    yield [name, "goes on when run again", *compare(run, scratch)]


def kills(settings: Settings, scratch: Path) -> Rows:
    chance, kind = random.Random(0), "everything"
    run = Command(  # so long that data tasks, which work far ahead, are still there to be killed
        settings | {"output": scratch / "kills", "train.epochs": 50, "train.max_restarts": 20}
    )
    for _ in range(20):
        is_starting = kind != "data task"
        kind = chance.choice(["worker", "data task", "everything", "everything, at any time"])
        if kind == "everything, at any time":  # mostly while it starts, restores or recovers
            time.sleep(chance.uniform(0, 40 if is_starting else 1))
        else:
            run.wait_for_checkpoint(run.saved_step() + EVERY)
            time.sleep(chance.uniform(0, 0.5))
        {"worker": kill_a_worker, "data task": kill_a_data_task}.get(kind, kill_everything)(run)
    gaps = compare(run, scratch)
    lines = read_json_lines(run.folder.metrics)
    epochs = [lines[at : at + ROWS // BATCH] for at in range(0, len(lines), ROWS // BATCH)]
    totals = {
        tuple(sum(line[key] for line in epoch) for key in ("examples", "tokens"))
        for epoch in epochs
    }
    ((examples, tokens),) = totals
    outcome = f"each of {len(epochs)} epochs has {examples} examples and {tokens:,} tokens"
    yield ["20 kills at seeded random moments", outcome, *gaps]


def compare(run: Command, scratch: Path) -> list[str]:
    """Waits for the end. The unbroken run makes the same passes in one plain process."""
    result = run.end()
    plan = result["plan"]["settings"]
    passes = {key: value for key, value in plan.items() if "micro_batch" in key}
    alone = {"workers": 1, "zero.stage": 0, "checkpoint.keep": 0}
    output = {"output": tempfile.mkdtemp(dir=scratch)}
    job = resolve_unplanned(load_config(run.settings, passes, alone, output))
    expected = [event.loss for event in bare.run(job) if isinstance(event, Stepped)]
    lines, steps = read_json_lines(run.folder.metrics), list(job.steps_left)
    assert [line["step"] for line in lines] == steps

    client = mlflow.MlflowClient(result["mlflow_uri"])
    (tracked,) = client.search_runs([client.get_run(result["mlflow_run_id"]).info.experiment_id])
    assert tracked.info.status == "FINISHED"
    assert sorted(p.step for p in client.get_metric_history(tracked.info.run_id, "loss")) == steps

    with local_copy(run.folder.model) as folder:
        weights = largest_gap(saved_weights(folder), saved_weights(job.folder.model))
    losses = max(abs(line["loss"] - loss) for line, loss in zip(lines, expected, strict=True))
    return [f"{gap:.0e}" if gap else "0" for gap in (losses, weights)]


def rows(scratch: Path) -> Rows:
    settings = {
        "model": make_t5(scratch / "mt5"),
        "data.train": write_rows(scratch / "train.jsonl", sentence_pairs(ROWS)),
        "train.batch_size": BATCH,
        "train.dropout": 0.1,
        "checkpoint.every": EVERY,
        "mlflow.uri": f"sqlite:///{scratch}/mlflow.db",
    }
    for part in (matrix, outage, layouts, kills):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            yield from part(settings | {"mlflow.experiment": part.__name__}, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Fault", "The run", "Loss gap", "Weight gap"], rows(Path(folder)))
