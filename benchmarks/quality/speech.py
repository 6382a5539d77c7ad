"""whisper-ray beside the usual recipe: the same clips, updates and cores.

python -m benchmarks.quality.speech TRAIN EVAL --language fa
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.baselines.stock_scores import stock_scores
from benchmarks.harness.measure import disk_bytes, print_table, run_module
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.job.specs import task_of
from whisper_ray.storage import write_json_lines

SIDES = {"recipe": "fp32", "ours": "fp32", "ours-bf16": "bf16"}


def measure(
    side: str, clips: list[dict], rate: float, seed: int, args: argparse.Namespace, scratch: Path
) -> dict[str, float]:
    folder, table = scratch / f"{side}-{seed}", scratch / "clips.jsonl"
    if side == "recipe":  # in the order that our schedule gives them
        order = Schedule(len(clips), len(clips), seed).examples(1)
        write_json_lines(table, (clips[at] for at in order))
        words = [
            "benchmarks.baselines.seq2seq_trainer",
            args.model,
            table,
            folder / "run",
            "--learning-rate",
            rate,
        ]
        words += ["--batch-size", args.batch_size, "--language", args.language]
    else:
        write_json_lines(table, clips)
        words = ["whisper_ray", "train", "--json", f"model={args.model}", f"output={folder}/run"]
        words += [f"data.train={table}", f"data.language={args.language}", f"train.seed={seed}"]
        words += [f"train.batch_size={args.batch_size}", f"train.precision={SIDES[side]}"]
        words += ["train.epochs=1", "checkpoint.keep=0"]
    result = run_module(*words)
    seconds = sum(result["step_seconds"]) if side == "recipe" else result["seconds"]["train"]
    scores = stock_scores(folder / "run/model", args.eval, num_beams=1)
    return {
        "clips a second": len(clips) / seconds,
        "CER": 100 * scores["cer"],
        "CER without loops": 100 * scores["cer_without_loops"],
        "whole command, s": result["wall_s"],
        "peak GiB": result["peak_gib"],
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
            print(side, seed, {name: round(n, 2) for name, n in figures.items()}, flush=True)
    print_table(
        ["mean", *runs],
        (
            [name, *(f"{fmean(run[name] for run in side):.2f}" for side in runs.values())]
            for name in figures
        ),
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
    with tempfile.TemporaryDirectory() as folder:
        compare(args, args.keep.absolute() if args.keep else Path(folder))
