"""A head, two CPU nodes and two trainer nodes, of which one of each is killed and replaced.

    python -m benchmarks.resilience.cluster SPEECH_TRAIN --language fa

Each node is a `ray start` in namespaces of its own, so it has its own address, name and temporary
folder. That takes root and `ip`; run it in a network namespace, as in `unshare --net`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from ray.job_submission import JobSubmissionClient
from ray.util import state

from benchmarks.harness.measure import print_table
from benchmarks.harness.mlflow_server import URI, Server, steps_of
from tests.support.s3 import CREDENTIALS, S3Server
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.job.specs import task_of
from whisper_ray.locations import copy_file, locate
from whisper_ray.runs.events import Stepped
from whisper_ray.storage import RunFolder, read_json, read_json_lines, write_json_lines
from whisper_ray.training import bare

ROOT, HEAD, API = Path(__file__).parents[2], "10.77.0.1", "http://127.0.0.1:8265"
RAY = f"{sys.executable} -m ray.scripts.scripts"
START = f"{RAY} start --object-store-memory=300000000 --disable-usage-stats"
STEPS = 14


def sh(command: str, **options) -> None:
    subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL, **options)


class Nodes:
    def __init__(self, private: Path) -> None:
        self.roles, self._private, self._running = {HEAD: "head"}, private, []
        sh(f"ip link add rays type bridge && ip addr add {HEAD}/24 dev rays && ip link set rays up")
        sh(f"{RAY} get-auth-token --generate")
        sh(f"{START} --head --num-cpus=0 --node-ip-address={HEAD}", cwd="/")

    def add(self, role: str) -> subprocess.Popen:
        number = len(self.roles) + 1
        address = f"10.77.0.{number}"
        script = f"""read; hostname {role}-{number}; mount -t tmpfs none {self._private}
            ip link set lo up; ip addr add {address}/24 dev eth{number}; ip link set eth{number} up
            {START} --address={HEAD}:6379 --node-ip-address={address} --num-cpus=1 \
                --resources='{{"{role}": 1}}' --block"""
        apart = "unshare --net --uts --pid --fork --kill-child --mount-proc bash -c"
        node = subprocess.Popen(
            [*apart.split(), script], cwd="/", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )
        time.sleep(0.5)
        sh(f"ip link add v{number} master rays up type veth peer eth{number} netns {node.pid}")
        node.stdin.close()
        self.roles[address] = role
        self._running.append(node)
        return node

    def stop(self) -> None:
        for node in self._running:
            node.kill()
        sh(f"{RAY} stop --force")


def submit(settings: dict, *options: str) -> subprocess.CompletedProcess:
    words = [f"{key}={value}" for key, value in settings.items()]
    job = [*RAY.split(), "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", *options]
    command = [*job, "--", sys.executable, "-m", "whisper_ray", "train", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def upload(args: argparse.Namespace) -> str:
    task = task_of(load_config({"model": args.model, "data.language": args.language}))
    clips = task.index(args.train.absolute(), "train").examples(range(16 * STEPS))
    for number, clip in enumerate(clips):
        copy_file(Path(clip["audio"]), locate(f"s3://bucket/corpus/{number}.mp3"))
    rows = ({"path": f"{number}.mp3", "text": c["target"]} for number, c in enumerate(clips))
    write_json_lines(locate("s3://bucket/corpus/train.jsonl"), rows)
    return "s3://bucket/corpus/train.jsonl"


def run(nodes: Nodes, settings: dict, scratch: Path) -> list[list[str]]:
    victims = [nodes.add(role) for role in ("decoder", "trainer") * 2][:2]
    while len(state.list_nodes(API, filters=[("state", "=", "ALIVE")])) < 5:
        time.sleep(2)
    for fault in ({"workers": 3}, {"output": scratch / "private/run"}):
        refusal = submit(settings | fault).stdout.splitlines()[-9:]
        print(f"With {fault}:", *refusal, sep="\n  ", file=sys.stderr)

    folder, jobs = RunFolder(locate(settings["output"])), JobSubmissionClient(API)
    submit(settings, "--no-wait", "--submission-id=run").check_returncode()

    def wait_until(condition) -> None:
        while not (condition() or jobs.get_job_status("run").is_terminal()):
            time.sleep(2)

    for victim, role, step in zip(victims, ("decoder", "trainer"), (2, 8), strict=True):
        wait_until((folder.checkpoints / f"step-{step:09d}/manifest.json").exists)
        victim.kill()
        nodes.add(role)
    wait_until(lambda: False)
    print(jobs.get_job_logs("run"), file=sys.stderr)

    address_of = {node.node_id: node.node_ip for node in state.list_nodes(API)}
    made = Counter(
        nodes.roles[address_of[task.node_id]]
        for task in state.list_tasks(API, limit=10_000)
        if "_Make.items" in task.name and task.node_id
    )
    steps = steps_of(read_json(folder.result)["mlflow_run_id"])
    return [
        ["the job", jobs.get_job_status("run").lower()],
        ["data tasks on CPU nodes", f"{made['decoder']} of {made.total()}"],
        ["MLflow has each step once", "yes" if steps == list(range(1, STEPS + 1)) else "no"],
    ]


def largest_gap(settings: dict, scratch: Path) -> float:
    alone = {"workers": 1, "zero.stage": 0, "output": scratch / "alone", "checkpoint.keep": 0}
    events = bare.run(resolve_unplanned(load_config(settings, alone)))
    expected = [event.loss for event in events if isinstance(event, Stepped)]
    losses = [row["loss"] for row in read_json_lines(RunFolder(locate(settings["output"])).metrics)]
    return max(abs(a - b) for a, b in zip(losses, expected, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    args = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (private := scratch / "private").mkdir()
        s3 = S3Server(scratch / "s3", host="0.0.0.0")
        os.environ.update(CREDENTIALS, AWS_ENDPOINT_URL=f"http://{HEAD}:{s3.port}")
        os.environ.update(TMPDIR=str(private), RAY_TMPDIR=str(private))
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1", OMP_WAIT_POLICY="PASSIVE")
        s3.start()
        stack.callback(s3.stop)
        stack.callback(Server(scratch / "mlflow").kill)
        nodes = Nodes(private)
        settings = {"model": args.model, "data.train": upload(args), "output": "s3://bucket/run"}
        settings |= {"data.language": args.language, "train.max_steps": STEPS, "train.dropout": 0}
        settings |= {"workers": 2, "zero.stage": 3, "checkpoint.every": 2, "mlflow.uri": URI}
        settings |= {"skills.probe": False}
        try:
            rows = run(nodes, settings, scratch)
        finally:
            nodes.stop()
        gap = [
            "largest gap from one plain worker's losses",
            f"{largest_gap(settings, scratch):.1e}",
        ]
        print_table(["Five nodes, of which two are lost", "Outcome"], [*rows, gap])
