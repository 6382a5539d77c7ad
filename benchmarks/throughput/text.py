"""whisper-ray beside `Seq2SeqTrainer` with dynamic padding, on the same updates.

    python -m benchmarks.throughput.text TRAIN

Each side's first update warms it up, and is not timed.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.harness.measure import print_table, run_module
from whisper_ray.config import load_config
from whisper_ray.data.index import Index
from whisper_ray.data.schedule import Schedule
from whisper_ray.job.specs import task_of
from whisper_ray.storage import read_json_lines, write_json_lines


def grouped_updates(index: Index, batch_size: int, count: int) -> list[np.ndarray]:
    """A fair sample of the batches that `group_by_length` makes of the whole corpus.

    It starts with its longest, so its first few would misstate its speed.
    """
    sources, targets = index.column("length"), index.column("target_length")
    seeded = torch.Generator().manual_seed(0)
    order = np.array(
        list(LengthGroupedSampler(batch_size, lengths=sources.tolist(), generator=seeded))
    )
    batches = order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)
    by_cost = sorted(batches, key=lambda batch: sources[batch].max() + targets[batch].max())
    return [by_cost[int((part + 0.5) / count * len(by_cost))] for part in range(count)]


def compare(args: argparse.Namespace, scratch: Path) -> None:
    settings = {
        "model": args.model,
        "task": "text",  # retrieval would train on queries of its own
        "data.train": args.train,
        "train.batch_size": args.batch_size,
        "train.max_steps": args.steps + 1,
        "text.max_source_tokens": args.max_tokens,
        "text.max_target_tokens": args.max_tokens,
        "checkpoint.keep": 0,
        "output": scratch / "ours",
    }
    task = task_of(load_config(settings))
    index, rate = task.index(args.train.absolute(), "train"), task.defaults()["train.learning_rate"]
    schedule = Schedule(len(index), args.batch_size, seed=0)
    same = [schedule.examples(step) for step in range(1, args.steps + 2)]
    grouped = grouped_updates(index, args.batch_size, args.steps)

    words = (f"{key}={value}" for key, value in settings.items())
    run_module("whisper_ray", "train", "--json", *words, watch_memory=False)
    lines = read_json_lines(scratch / "ours/metrics.jsonl")
    seconds = {"whisper-ray": [line["seconds"] for line in lines]}
    for name, updates in {
        "dynamic padding": same,
        "group_by_length": grouped[:1] + grouped,
    }.items():
        write_json_lines(scratch / "rows.jsonl", index.examples(np.concatenate(updates)))
        seconds[name] = run_module(
            "benchmarks.baselines.seq2seq_trainer",
            *(args.model, scratch / "rows.jsonl", scratch / name, "--learning-rate", rate),
            *("--batch-size", args.batch_size, "--max-tokens", args.max_tokens),
            watch_memory=False,
        )["step_seconds"]

    speeds = {name: args.steps * args.batch_size / sum(each[1:]) for name, each in seconds.items()}
    print_table(
        ["", "examples a second", "against dynamic padding"],
        ([name, f"{v:.2f}", f"{v / speeds['dynamic padding']:.2f}"] for name, v in speeds.items()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=256)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))
