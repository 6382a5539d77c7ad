"""Seconds from the command to the end of the first update, beside an earlier release's.

python -m benchmarks.throughput.startup COMMIT model=openai/whisper-tiny data.train=TRAIN ...

Standard error says which processes spent them.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness.measure import print_table
from benchmarks.harness.releases import ROOT, checked_out
from whisper_ray.storage import read_json_lines

COMMAND = [sys.executable, "-P", "-m", "whisper_ray"]
ROUNDS = 3


def help_seconds(code: Path) -> float:
    started = time.monotonic()
    subprocess.check_output([*COMMAND, "--help"], env=os.environ | {"PYTHONPATH": str(code)})
    return time.monotonic() - started


def cpu_seconds(driver: psutil.Process) -> Counter[str]:
    spent = Counter({"the driver": sum(driver.cpu_times()[:2])})
    for process in driver.children(recursive=True):
        with suppress(psutil.Error, StopIteration):
            words = (Path(word).name for word in process.cmdline())
            title = next(word for word in words if not word.startswith(("python", "-")))
            spent[title.split(".")[0]] += sum(process.cpu_times()[:2])
    return spent


def first_update(code: Path, words: list[str]) -> float:
    """With no stored index and no MLflow store."""
    with tempfile.TemporaryDirectory() as scratch:
        metrics, started = Path(scratch, "run", "metrics.jsonl"), time.monotonic()
        process = psutil.Popen(
            [*COMMAND, "train", *words, f"output={metrics.parent}", "checkpoint.keep=0"],
            stdout=sys.stderr,
            env=os.environ | {"WHISPER_RAY_CACHE": scratch, "PYTHONPATH": str(code)},
        )
        while not (metrics.exists() and read_json_lines(metrics)):
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, "train")
            time.sleep(0.1)
        seconds, spent = time.monotonic() - started, cpu_seconds(process)
        process.terminate()
        process.wait()
        print(*(f"{name}: {s:.1f} s" for name, s in spent.most_common()), sep=", ", file=sys.stderr)
        return seconds


def compare(commit: str, words: list[str], scratch: Path) -> None:
    sides = {commit: checked_out(commit, scratch / "release"), "today": ROOT}
    for code in sides.values():  # as an installer does
        compileall.compile_dir(code / "whisper_ray", quiet=1)
    rounds = [[first_update(code, words) for code in sides.values()] for _ in range(ROUNDS)]
    rows = []
    for (name, code), times in zip(sides.items(), zip(*rounds, strict=True), strict=True):
        helping = median(help_seconds(code) for _ in range(5))
        each = ", ".join(f"{seconds:.1f}" for seconds in times)
        rows.append([name, f"{median(times):.1f} s", each, f"{helping:.2f} s"])
    print_table(["", "The first update ends after", "In each round", "`--help` takes"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(sys.argv[1], sys.argv[2:], Path(folder))
