"""Seconds of audio that the data pipeline alone makes in a second, for each core.

    python -m benchmarks.throughput.data_pipeline SPEECH_TRAIN --language fa

Through Ray Data, all of the machine's cores count, whatever Ray's own processes take of them.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from pathlib import Path

import av
import soundfile
import soxr
from threadpoolctl import threadpool_limits

from benchmarks.harness.measure import print_table
from whisper_ray import audio
from whisper_ray.cluster.nodes import connected
from whisper_ray.config import load_config
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.job.feeds import TrainingFeed
from whisper_ray.job.specs import task_of
from whisper_ray.planner.layout import Layout
from whisper_ray.private import ray_internals
from whisper_ray.storage import write_json_lines
from whisper_ray.streaming.stream import RayStreams

_RATE = 48_000


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def as_released(index: Index, folder: Path) -> Path:
    """The clips as Common Voice's usual mp3, of 48 kHz and 64 kbit/s."""
    rows = []
    for number, clip in enumerate(index.table.to_pylist()):
        sound, rate = soundfile.read(clip["audio"], dtype="float32", always_2d=True)
        frame = av.AudioFrame.from_ndarray(
            soxr.resample(sound.mean(axis=1), rate, _RATE)[None], "fltp", "mono"
        )
        frame.sample_rate = _RATE
        with av.open(folder / f"{number}.mp3", "w") as output:
            stream = output.add_stream("mp3", _RATE, layout="mono", bit_rate=64_000)
            output.mux([*stream.encode(frame), *stream.encode(None)])
        rows.append({"path": f"{number}.mp3", "text": clip["target"]})
    write_json_lines(folder / "train.jsonl", rows)
    return folder / "train.jsonl"


def measure(args: argparse.Namespace, scratch: Path) -> None:
    task = task_of(
        load_config({"model": args.model, "data.language": args.language}, "speech.crop=10")
    )
    index = task.index(args.train.absolute(), "train")
    if args.encode:
        index = task.index(as_released(index, scratch), "train")
    schedule = Schedule.of(index, ScheduleSpec(args.batch_size, seed=0))
    feed = TrainingFeed(task, index, schedule, Layout(pads=False).pass_limits)
    epoch = schedule.steps_per_epoch
    seconds, cores, files = index.hours * 3600, len(os.sched_getaffinity(0)), index.column("audio")
    print(f"{len(index):,} clips at {sorted({soundfile.info(f).samplerate for f in files})} Hz.\n")

    def make_epoch() -> None:
        for step in range(1, epoch + 1):
            feed.make(step, 0, 1)

    decoding = timed(lambda: [len(audio.load(file)) for file in files])
    making = timed(make_epoch)
    plain = [get_context("fork").Process(target=make_epoch) for _ in range(cores)]
    side_by_side = timed(lambda: [*map(BaseProcess.start, plain), *map(BaseProcess.join, plain)])
    with connected() as cluster:
        if cluster.is_private:  # as a trainer's process does
            ray_internals.never_scale_ray_data()
        streams = RayStreams(lambda: ({"num_cpus": 1}, cores), print)
        updates = streams(feed, range(1, (1 + args.epochs) * epoch + 1), 0, 1)
        for _ in range(epoch):  # while the processes start
            next(updates)
        sizes: list[int] = []
        streaming = timed(
            lambda: sizes.extend(
                array.nbytes for u in updates for b in u.passes for array in b.inputs.values()
            )
        )
    rates = {
        "decoding and resampling": seconds / decoding,
        "whole updates, in one process": seconds / making,
        f"whole updates, in {cores} plain processes": seconds / side_by_side,
        f"whole updates, through Ray Data on {cores}": args.epochs * seconds / streaming / cores,
    }
    print_table(["", "s of audio a second, a core"], ([k, f"{v:,.0f}"] for k, v in rates.items()))
    read = sum(Path(file).stat().st_size for file in files) / seconds
    sent = sum(sizes) / args.epochs / seconds
    print(f"\nA second of audio is {read / 1e3:.1f} kB read, and {sent / 1e3:.1f} kB sent.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--encode", action="store_true", help="as 48 kHz mp3 first")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args(), Path(folder))
