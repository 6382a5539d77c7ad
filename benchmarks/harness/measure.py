"""Runs a command, and measures it from outside."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import psutil


def run_module(module: str, *words: object, watch_memory: bool = True) -> dict[str, Any]:
    """The JSON that the module prints, with `wall_s`, and two peaks over all its processes.

    Watching memory takes CPU time, and more for a command of more processes.
    """
    started, peak, held, looks = time.monotonic(), 0, [0], count()
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, "-m", module, *map(str, words)], stdout=output)
        while watch_memory and process.poll() is None:
            if next(looks) % 10 == 0:  # reading memory maps is not free, so not too often
                peak = max(peak, _proportional_bytes(process))
            held.append(_held_bytes(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, module)
        output.seek(0)
        peaks = {"peak_gib": peak / 2**30, "held_gib": max(held) / 2**30}
        series = {"held_series_gib": [size / 2**30 for size in held]}
        return json.load(output) | peaks | series | {"wall_s": time.monotonic() - started}


def run_updates(
    command: Sequence[object], journal: Path, steps: int, variables: Mapping[str, str] | None = None
) -> list[dict[str, Any]]:
    """The lines of a module's journal. It is stopped once it has made that many updates."""
    words, environment = (
        [sys.executable, *["-P"] * ("PYTHONPATH" in (variables or {})), "-m", *map(str, command)],
        {**os.environ, **(variables or {})},
    )
    with subprocess.Popen(words, stdout=sys.stderr, env=environment) as process:
        while True:
            has_ended = process.poll() is not None
            lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
            if len(lines) >= steps:
                process.terminate()
                return list(map(json.loads, lines[:steps]))
            if has_ended:
                raise subprocess.CalledProcessError(process.returncode, str(command[0]))
            time.sleep(0.5)


def _held_bytes(root: psutil.Process) -> int:
    """Without mapped files, which the system drops when it needs the room."""
    own, shared = 0, 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(OSError, KeyError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                kib = dict(re.findall(r"Rss(\w+):\s+(\d+)", status))
                own, shared = own + int(kib["Anon"]), max(shared, int(kib["Shmem"]))
    return 1024 * (own + shared)


def _proportional_bytes(root: psutil.Process) -> int:
    """Pages that processes share are counted once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def disk_bytes(folder: Path, leaving_out: Iterable[str] = ()) -> int:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sum(f.stat().st_size for f in files if set(leaving_out).isdisjoint(f.parts))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
