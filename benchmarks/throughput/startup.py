"""Seconds from the command to the end of the first update, and which processes spent them.

python -m benchmarks.throughput.startup model=openai/whisper-tiny data.train=TRAIN key=value ...
"""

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
from whisper_ray.storage import read_json_lines

COMMAND = [sys.executable, "-m", "whisper_ray"]
RUNS = 5


def help_seconds() -> float:
    started = time.monotonic()
    subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
    return time.monotonic() - started


def cpu_seconds(driver: psutil.Process) -> Counter[str]:
    spent = Counter({"the driver": sum(driver.cpu_times()[:2])})
    for process in driver.children(recursive=True):
        with suppress(psutil.Error, StopIteration):
            words = (Path(word).name for word in process.cmdline())
            title = next(word for word in words if not word.startswith(("python", "-")))
            spent[title.split(".")[0]] += sum(process.cpu_times()[:2])
    return spent


def first_update(words: list[str]) -> tuple[float, float, Counter[str]]:
    """With no stored index and no MLflow store. The second figure is the update's own time."""
    with tempfile.TemporaryDirectory() as scratch:
        metrics, started = Path(scratch, "run", "metrics.jsonl"), time.monotonic()
        process = psutil.Popen(
            [*COMMAND, "train", *words, f"output={metrics.parent}", "checkpoint.keep=0"],
            env=os.environ | {"WHISPER_RAY_CACHE": scratch},
        )
        while not (metrics.exists() and (rows := read_json_lines(metrics))):
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, "train")
            time.sleep(0.1)
        seconds, spent = time.monotonic() - started, cpu_seconds(process)
        process.terminate()
        process.wait()
        return seconds, rows[0]["seconds"], spent


if __name__ == "__main__":
    runs = [first_update(sys.argv[1:]) for _ in range(RUNS)]
    print_table(["process", "CPU s"], ([n, f"{s:.1f}"] for n, s in runs[-1][2].most_common()))
    for seconds, own, _ in runs:
        print(f"The first update ended after {seconds:.1f} s, and itself took {own:.1f}.")
    print(f"--help: {median(help_seconds() for _ in range(9)):.2f} s")
