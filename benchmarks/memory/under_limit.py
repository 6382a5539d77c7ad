"""One job under a real memory limit: with fixed settings, with `auto`, and with no limit.

    python -m benchmarks.memory.under_limit TEXT_TRAIN GIB

It makes a memory cgroup inside its own, and so needs root on Linux.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from benchmarks.harness.command import Command
from benchmarks.harness.measure import print_table
from whisper_ray.planner import host_memory
from whisper_ray.storage import read_json_lines

JOB = {
    "model": "google/flan-t5-small",
    "train.batch_size": 32,
    "train.max_steps": 3,
    "train.dropout": 0,
    "checkpoint.keep": 0,
}
FIXED = {"train.micro_batch_size": 32, "train.gradient_checkpointing": False}


@contextmanager
def limited(gib: float) -> Iterator[None]:
    """This process and its children."""
    ours = next(group for group in host_memory.cgroups() if group.exists())
    (group := ours / f"cap-{os.getpid()}").mkdir()
    try:
        limit = next(group.glob("memory.max"), group / "memory.limit_in_bytes")
        limit.write_text(str(int(gib * 2**30)))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        for process in (group / "cgroup.procs").read_text().split():
            (ours / "cgroup.procs").write_text(process)
        group.rmdir()


def attempt(settings: dict[str, Any], gib: float | None) -> tuple[str, list[float]]:
    """How it ended, and its losses."""
    with tempfile.TemporaryDirectory() as folder, limited(gib) if gib else nullcontext():
        kills = host_memory.kills()
        run = Command(JOB | settings | {"output": f"{folder}/run"})
        result = run.end()
        losses = [line["loss"] for line in read_json_lines(run.folder.metrics)]
        ending = result["error"].splitlines()[0] if "error" in result else "Finishes."
        events = [f"{host_memory.kills() - kills} killed.", *result.get("restarts", []), ending]
        return " ".join(events), losses


def rows(table: str, gib: float) -> Iterator[list[str]]:
    data = {"data.train": table}
    ending, expected = attempt(data, None)
    yield ["`auto`, no limit", ending, ""]
    for name, settings in {
        "fixed": FIXED,
        "fixed, `train.check_memory=false`": FIXED | {"train.check_memory": False},
        "`auto`": {},
    }.items():
        ending, losses = attempt(data | settings, gib)
        gaps = [abs(loss - other) for loss, other in zip(losses, expected, strict=False)]
        yield [name, ending, f"{max(gaps):.0e}" if gaps else ""]


if __name__ == "__main__":
    print_table(["Settings", "The run", "Loss gap"], rows(sys.argv[1], float(sys.argv[2])))
