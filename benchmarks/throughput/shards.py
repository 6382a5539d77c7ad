"""Training from loose files, tar shards and Parquet: speed, bytes read, and a resume. Linux only.

    python -m benchmarks.throughput.shards SPEECH_TRAIN --language fa

The clips become 48 kHz stereo WAV, so that the corpus is larger than the cache of row groups. The
usual model has one small layer, so that the data's cost shows.
"""

import argparse
import io
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import soundfile
import soxr

from benchmarks.harness.command import Command
from benchmarks.harness.measure import disk_bytes, print_table
from tests.support import make_whisper, speech_index, write_rows
from whisper_ray import audio
from whisper_ray.storage import read_json_lines
from whisper_ray.storage.run_folder import checkpoint_folders, remove_checkpoint

SHARD, ROW_GROUP, BATCH = 500, 100, 32


def write_corpora(clips: list[dict], folder: Path) -> None:
    for name in ("loose", "tar", "parquet"):
        (folder / name).mkdir()
    for first in range(0, len(clips), SHARD):
        rows = []
        with tarfile.open(folder / f"tar/{first:06d}.tar", "w") as tar:
            for number, clip in enumerate(clips[first : first + SHARD], first):
                sound = soxr.resample(audio.load(clip["audio"]), audio.SAMPLE_RATE, 48_000)
                soundfile.write(
                    path := folder / f"loose/{number}.wav", np.stack([sound] * 2, 1), 48_000
                )
                parts = {"wav": path.read_bytes(), "txt": clip["target"].encode()}
                rows.append({"audio": {"bytes": parts["wav"]}, "text": clip["target"]})
                for kind, content in parts.items():
                    (member := tarfile.TarInfo(f"{number}.{kind}")).size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        shard = folder / f"parquet/{first:06d}.parquet"
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), shard, row_group_size=ROW_GROUP)
    rows = [{"path": f"{number}.wav", "text": clip["target"]} for number, clip in enumerate(clips)]
    write_rows(folder / "loose/train.jsonl", rows)


def bytes_read(command: Command) -> dict[int, int]:
    counts = {}
    for process in command.named("ray::"):
        with suppress(psutil.Error):
            counts[process.pid] = process.io_counters().read_chars
    return counts


def measure(name: str, settings: dict, folder: Path, epoch: int) -> list[str]:
    command = Command(settings | {"data.train": folder / name, "output": folder / f"run-{name}"})
    run, counts, steps = command.folder, [], range(epoch // 2, epoch // 2 + epoch)
    for step in (steps.start, steps.stop):
        command.wait_until(lambda step=step: len(read_json_lines(run.metrics)) >= step, every=0.2)
        counts.append(bytes_read(command))
    command.end()
    read = sum(count - counts[0].get(pid, 0) for pid, count in counts[1].items())
    rows = read_json_lines(run.metrics)
    speed = BATCH / fmean(rows[step]["seconds"] for step in steps)
    figures = [name, f"{speed:.1f}", f"{read / disk_bytes(folder / name):.2f}"]
    if name == "loose" or not settings["checkpoint.keep"]:
        return [*figures, ""]
    run.files.remove(run.result.name)
    remove_checkpoint(checkpoint_folders(run.checkpoints)[0])
    assert 0 < command.saved_step() < len(rows) and not run.is_finished()
    command.start()
    result = command.end()
    assert "error" not in result, result  # a refusal would leave the losses as they were
    again = zip(rows, read_json_lines(run.metrics), strict=True)
    return [*figures, f"{max(abs(a['loss'] - b['loss']) for a, b in again):g}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--corpora", nargs="+", default=["loose", "tar", "parquet"])
    parser.add_argument("--model", help="a real one, with which no resume is tried")
    parser.add_argument("--clips", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, clips = Path(scratch), speech_index(args.train.absolute()).table.to_pylist()
        write_corpora(clips := clips[: args.clips], folder)
        epoch = -(-len(clips) // BATCH)
        settings = {
            "model": args.model or make_whisper(folder / "model"),
            "data.language": args.language,
        }
        settings |= {
            "train.batch_size": BATCH,
            "train.epochs": 2,
            "skills.probe": False,
            "checkpoint.every": max(2 * epoch - 9, 1),
        }
        settings["checkpoint.keep"] = 0 if args.model else 2
        print(f"{len(clips):,} clips, {disk_bytes(folder / 'loose') / 2**30:.2f} GiB\n")
        print_table(
            [
                "corpus",
                "clips a second",
                "reads of each byte in an epoch",
                "loss gap after a resume",
            ],
            (measure(name, settings, folder, epoch) for name in args.corpora),
        )
