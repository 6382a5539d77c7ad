"""What the schedule costs as trainers multiply, with 32 clips for each in an update.

    python -m benchmarks.scaling.schedule SPEECH_TRAIN --language fa

A rank's data task lays out the groups that its team shares, and then decodes only its own part.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.harness.measure import print_table
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.job.feeds import TrainingFeed
from whisper_ray.job.specs import task_of
from whisper_ray.planner.layout import PASS_TOKENS, Layout

CLIPS_EACH, STEPS, ROWS = 32, range(2, 5), 1_000_000


def measure(args: argparse.Namespace) -> Iterator[list[str]]:
    task = task_of(
        load_config({"model": args.model, "data.language": args.language}, "speech.crop=10")
    )
    index = task.index(args.train.absolute(), "train")
    table = index.table.take(np.arange(ROWS) % len(index))
    index = replace(index, table=table.set_column(0, "line", [np.arange(ROWS)]))
    for ranks in args.trainers:
        schedule = Schedule.of(index, ScheduleSpec(CLIPS_EACH * ranks, seed=0))
        limits = Layout("cuda", tokens=PASS_TOKENS["cuda"], pads=False).pass_limits
        feed = TrainingFeed(task, index, schedule, limits)
        schedule.examples(1)  # the epoch's order is drawn once
        planning, decoding, idle = [], [], []
        for step in STEPS:
            started = time.perf_counter()
            passes = feed.passes(step, 0, ranks)
            planning.append(time.perf_counter() - started)
            for rows in passes:
                task.encode(rows)
            decoding.append(time.perf_counter() - started - planning[-1])
            loads = [sum(map(limits.cost, feed.passes(step, rank, ranks))) for rank in range(ranks)]
            idle.append(1 - fmean(loads) / max(loads))
        times = (f"{1000 * fmean(seconds):,.0f} ms" for seconds in (planning, decoding))
        yield [f"{ranks}", f"{schedule.batch_size:,}", *times, f"{fmean(idle):.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--trainers", type=int, nargs="+", default=[1, 8, 64, 512])
    header = ["trainers", "clips an update", "the schedule", "a rank's decoding", "ranks idle"]
    print_table(header, measure(parser.parse_args()))
