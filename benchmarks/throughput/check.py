"""The time that `check` takes here and at another commit, on a Common Voice table repeated.

python -m benchmarks.throughput.check RELEASE f8f1545 --clips 65000 --rounds 3
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.harness.corpora import repeat
from benchmarks.harness.measure import print_table
from benchmarks.harness.releases import ROOT, checked_out


def check(tree: Path, table: Path, scratch: Path, is_reused: bool) -> tuple[float, float]:
    """The seconds on the clock, and of CPU time. `python -m` takes the package from `tree`."""
    words = ["check", "--json", "model=openai/whisper-tiny", f"data.train={table}"]
    command = [sys.executable, "-m", "whisper_ray", *words, f"check.to={scratch}/{is_reused}"]
    environment = os.environ | {"WHISPER_RAY_CACHE": f"{scratch}/cache"}
    started, spent = time.monotonic(), cpu_seconds()
    report = json.loads(subprocess.check_output(command, cwd=tree, env=environment))
    assert report["index_reused"] == is_reused
    return time.monotonic() - started, cpu_seconds() - spent


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a folder with train.tsv and clips/")
    parser.add_argument("commit")
    parser.add_argument("--clips", type=int, default=65_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (corpus := scratch / "corpus").mkdir()
        table = repeat(given.release / "train.tsv", given.clips, corpus)
        trees = checked_out(given.commit, scratch / "other"), ROOT
        for number in range(given.rounds):
            for tree in trees[:: -1 if number % 2 else 1]:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                for is_reused in (False, True):
                    times[is_reused, tree].append(check(tree, table, folder, is_reused))

    rows = []
    for is_reused, index in enumerate(("built", "reused")):
        for at, clock in enumerate(("wall", "CPU")):
            other, here = (median(run[at] for run in times[is_reused, tree]) for tree in trees)
            rows.append([index, clock, f"{other:.1f} s", f"{here:.1f} s", f"{here / other:.2f}"])
    print_table(["index", "time", given.commit, "this tree", "ratio"], rows)


if __name__ == "__main__":
    main()
