"""How long training waits for a save to slow storage, and for the end of an evaluation.

    python -m benchmarks.throughput.pauses [saves] [evaluations]

`saves` needs `minio` on the PATH.
"""

import os
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness.command import Command
from benchmarks.harness.measure import print_table
from tests.support import DEMO, make_t5, sentence_pairs, write_rows
from tests.support.s3 import CREDENTIALS, S3Server
from whisper_ray.config import load_config
from whisper_ray.job.feeds import in_process
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.runs.events import Event, Spent, Stepped
from whisper_ray.storage import read_json_lines
from whisper_ray.training import bare, loop
from whisper_ray.training.allocator import reuse_freed_memory

BYTES_A_SECOND = 50e6


def slow_link(port: int) -> int:
    """A port that leads to this one. All uploads through it share `BYTES_A_SECOND`."""
    listener, wire = socket.create_server(("127.0.0.1", 0)), threading.Lock()

    def carry(source: socket.socket, target: socket.socket, slowly: bool) -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                with wire:
                    time.sleep(slowly * len(data) / BYTES_A_SECOND)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in ((near, far, True), (far, near, False)):
                threading.Thread(target=carry, args=ends, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return int(listener.getsockname()[1])


def one_save(output: str, background: bool) -> list[str]:
    settings = {"model": "openai/whisper-small", "output": output, "train.batch_size": 4}
    settings |= {"data": {"train": DEMO, "language": "en"}, "speech.lone": 0}
    job = resolve_unplanned(
        load_config(settings, {"checkpoint": {"every": 2, "background": background}})
    )
    context, seconds = bare.alone(), []

    def report(event: Event) -> None:
        if isinstance(event, Stepped | Spent):
            seconds.append(event.seconds)
        if isinstance(event, Stepped) and event.step == 3:
            raise StopIteration

    with suppress(StopIteration):
        loop.run(job, context, in_process, report)
    return [
        f"`checkpoint.background={str(background).lower()}`",
        *(f"{s:.1f} s" for s in seconds[1:]),
    ]


def saves(scratch: Path) -> None:
    os.environ.update(CREDENTIALS)
    reuse_freed_memory()
    server = S3Server(scratch / "s3")
    server.start()
    try:
        port = slow_link(server.port)
        rows = (one_save(server.uri(f"run-{b}", port), b) for b in (False, True))
        print_table(["", "update before", "pause", "update after"], rows)
    finally:
        server.stop()


def one_evaluation(model: Path, scratch: Path, rows: int) -> list[str]:
    pairs = sentence_pairs(100)
    run = Command(
        {
            "model": model,
            "output": scratch / f"run-{rows}",
            "data.train": write_rows(scratch / "train.jsonl", pairs),
            "data.eval": write_rows(scratch / "eval.jsonl", pairs * (rows // 100)),
            "data.drop_overlap": [],  # or only a tenth of the pairs would be evaluated
            "train.max_steps": 2,
            "eval.every": 1,
            "eval.keep_best": False,
            "eval.max_tokens": 4,
        }
    )
    arrived: dict[tuple[int, bool], float] = {}
    peak = 0
    while run.process.poll() is None:
        peak = max(peak, run.process.memory_info().rss)
        for line in read_json_lines(run.folder.metrics):
            arrived.setdefault((line["step"], "loss" in line), time.monotonic())
        time.sleep(0.05)
    gap = arrived[2, True] - arrived[1, False]
    return [f"{rows:,}", f"{gap:.1f} s", f"{peak / 2**20:.0f} MiB"]


def evaluations(scratch: Path) -> None:
    model = make_t5(scratch / "mt5")
    header = ["rows", "from its scores to the end of the next update", "the driver's peak"]
    print_table(header, (one_evaluation(model, scratch, rows) for rows in (200, 2000)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in (saves, evaluations):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder))
                print()
