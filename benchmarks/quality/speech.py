"""whisper-ray beside the usual recipe: the same clips, updates and cores.

python -m benchmarks.quality.speech TRAIN EVAL --language fa
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import disk_bytes, print_table, run_module
from benchmarks.harness.scores import character_errors
from benchmarks.quality.skills import Stock, errors_of
from whisper_ray import audio, process
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.job.specs import task_of
from whisper_ray.storage import write_json_lines
from whisper_ray.training.allocator import (
    release_freed_memory,
    reuse_freed_memory,
    worker_environment,
)

SIDES = {"recipe": "the recipe", "ours": "whisper-ray", "ours-bf16": "whisper-ray in bf16"}
PRECISIONS = {"ours": "fp32", "ours-bf16": "bf16"}


@torch.no_grad()
def scores(model: Path, table: Path, language: str) -> dict[str, float]:
    """By stock transformers. One loop would outweigh fifty clips, so loops are counted apart."""
    stock, clips = Stock(str(model)), [clip | {"language": language} for clip in clips_of(table)]
    heard = stock.hear([audio.load(clip["audio"]) for clip in clips])
    texts = stock.write(heard, [language] * len(clips))
    errors, lengths = character_errors([clip["target"] for clip in clips], texts)
    cer = 100 * np.minimum(errors, lengths).sum() / lengths.sum()
    return {"CER": cer, "clips that loop": errors_of(clips, texts)[1]}


def measure(
    side: str, clips: list[dict], rate: float, seed: int, args: argparse.Namespace, scratch: Path
) -> dict[str, float]:
    folder, table = scratch / f"{side}-{seed}", scratch / "clips.jsonl"
    if side == "recipe":  # in the order that our schedule gives them
        order = Schedule(len(clips), len(clips), seed).examples(1)
        write_json_lines(table, (clips[at] for at in order))
        words = ["benchmarks.baselines.seq2seq_trainer", args.model, table, folder / "run"]
        words += ["--learning-rate", rate, "--batch-size", args.batch_size]
        words += ["--language", args.language, "--our-allocator"]
    else:
        write_json_lines(table, clips)
        words = ["whisper_ray", "train", "--json", f"model={args.model}", f"output={folder}/run"]
        words += [f"data.train={table}", f"data.language={args.language}", f"train.seed={seed}"]
        words += [f"train.batch_size={args.batch_size}", f"train.precision={PRECISIONS[side]}"]
        words += ["train.epochs=1", "checkpoint.keep=0", "skills.probe=false"]
    release_freed_memory()  # the recipe needs most of the machine
    tunables = {"GLIBC_TUNABLES": worker_environment()["GLIBC_TUNABLES"]}
    with process.environment(**tunables if side == "recipe" else {}):
        result = run_module(*words)
    return scores(folder / "run/model", args.eval, args.language) | {
        "whole command, s": result["wall_s"],
        "peak GiB, all processes": result["peak_gib"],
        "MB written, models aside": disk_bytes(folder, leaving_out=["model"]) / 1e6,
    }


def compare(args: argparse.Namespace, scratch: Path) -> None:
    usual = {"model": args.model, "data.language": args.language, "skills.keep": False}
    task = task_of(load_config(usual))  # whose rate suits the recipe. Ours keeps its own default
    index, rate = task.index(args.train.absolute(), "train"), task.defaults()["train.learning_rate"]
    sample = index.examples(np.random.RandomState(0).permutation(len(index))[: args.clips])
    clips = [{"path": clip["audio"], "text": clip["target"]} for clip in sample]
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in args.sides}
    for seed in args.seeds:
        for side in args.sides:
            runs[side].append(figures := measure(side, clips, rate, seed, args, scratch))
            print(side, seed, figures, file=sys.stderr, flush=True)

    def cells(name: str, side: list[dict[str, float]]) -> list[str]:
        values = [run[name] for run in side]
        return [f"{fmean(values):.1f}", ", ".join(f"{round(value, 1):g}" for value in values)]

    print_table(
        ["", *(cell for side in runs for cell in (f"{SIDES[side]}, mean", "With each seed"))],
        ([name, *(c for side in runs.values() for c in cells(name, side))] for name in figures),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("eval", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--clips", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["recipe", "ours"])
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the runs in")
    args = parser.parse_args()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        compare(args, args.keep.absolute() if args.keep else Path(folder))
