"""Whether MLflow's record stays true: a real server goes down in mid-run, and a sweep is killed.

python -m benchmarks.resilience.tracking FOLDER model=... data.train=... data.eval=... [key=value]

FOLDER keeps the server's store, so that its page can be looked at afterwards.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median

import mlflow

from benchmarks.harness.command import Command
from benchmarks.harness.measure import print_table
from benchmarks.harness.mlflow_server import URI, Server, steps_of
from whisper_ray.storage import read_json, read_json_lines

OUTAGE_S = 20


def outage(server: Server, settings: dict) -> list[str]:
    command = Command(settings | {"data.eval": "null", "mlflow.experiment": "outage"})

    def steps() -> int:
        return len(read_json_lines(command.folder.metrics))

    command.wait_until(steps)
    time.sleep(OUTAGE_S)
    server.kill()
    down = steps()
    time.sleep(OUTAGE_S)
    up = steps()
    server.start()
    back, result = steps(), command.end()
    seconds = [row["seconds"] for row in read_json_lines(command.folder.metrics)]
    is_whole = steps_of(result["mlflow_run_id"]) == list(range(1, result["steps"] + 1))
    return [
        f"the server is down from update {down} to {back} of {result['steps']}",
        f"The median update takes {median(seconds[1:down]):.2f} s before, and "
        f"{median(seconds[down:up]):.2f} s meanwhile. "
        + ("Each step is there once." if is_whole else "STEPS ARE MISSING OR DOUBLED."),
    ]


def killed_sweep(settings: dict) -> list[str]:
    command = Command(settings | {"mlflow.experiment": "sweep"}, verb="tune")
    folder = command.folder.path
    command.wait_until(lambda: len(read_json_lines(folder / "trials/trial-002/metrics.jsonl")) > 1)
    command.kill_all()
    ended = [t for t in read_json(folder / "sweep.json")["trials"] if t["status"] != "running"]
    journals = [folder / f"trials/trial-{t['number']:03d}/metrics.jsonl" for t in ended]
    written = [journal.stat().st_mtime_ns for journal in journals]
    command.start()
    trials, client = command.end()["trials"], mlflow.MlflowClient(URI)
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    repeated = sum(j.stat().st_mtime_ns != at for j, at in zip(journals, written, strict=True))
    doubled = sum(len(s) - len(set(s)) for s in (steps_of(run.info.run_id) for run in runs))
    statuses = Counter(run.info.status.lower() for run in runs)
    return [
        f"every process of a sweep is killed after {len(ended)} trials, and it is run again",
        f"Of those trials, {repeated} run again. {len(trials)} trials and their parent are "
        f"{len(runs)} runs ({', '.join(f'{n} {status}' for status, n in statuses.items())}), "
        f"with {doubled} doubled steps.",
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    settings = dict(word.split("=", 1) for word in sys.argv[2:]) | {"mlflow.uri": URI}
    server = Server(folder / "mlflow")
    try:
        rows = [
            killed_sweep(settings | {"output": folder / "sweep"}),
            outage(server, settings | {"output": folder / "run", "train.epochs": 6}),
        ]
        print_table(["With a real `mlflow server`", "Outcome"], rows)
    finally:
        server.kill()
