"""`evaluate` beside `Seq2SeqTrainer` with `predict_with_generate`: whole commands, and scores.

python -m benchmarks.throughput.evaluation MODEL CORPUS --language fa

A small corpus is repeated.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.harness.measure import print_table, run_module
from benchmarks.harness.scores import BASIC, basic_scores
from tests.support import speech_index, write_rows
from whisper_ray import process
from whisper_ray.storage import read_json_lines
from whisper_ray.training.allocator import worker_environment

SIDES = {
    "recipe": "`Seq2SeqTrainer`, as its users run it",
    "recipe+": "`Seq2SeqTrainer`, with our allocator settings",
    "plain": "whisper-ray, decoding as that does",
    "ours": "whisper-ray",
}
_PLAIN = ("decode.vad=false", "decode.retries=0")


def ours(is_plain: bool, rows: Path, args: argparse.Namespace, output: Path) -> dict[str, Any]:
    result = run_module(
        *("whisper_ray", "evaluate", "--json", f"model={args.model}", f"data.eval={rows}"),
        *(f"data.language={args.language}", "eval.batch_size=16", f"output={output}"),
        *(BASIC, "data.drop_overlap=[]"),  # the peer scores every row, trained on or not
        *_PLAIN * is_plain,
        watch_memory=False,
    )
    written = read_json_lines(Path(result["predictions_file"]))
    return result | {"texts": [row["prediction"] for row in written]}


def theirs(is_tuned: bool, rows: Path, args: argparse.Namespace, output: Path) -> dict[str, Any]:
    variables = {"GLIBC_TUNABLES": worker_environment()["GLIBC_TUNABLES"]} if is_tuned else {}
    with process.environment(**variables):
        return run_module(
            *("benchmarks.baselines.seq2seq_trainer", args.model, rows, output, "--evaluate"),
            *("--batch-size", 16, "--learning-rate", 0, "--language", args.language),
            *["--our-allocator"] * is_tuned,
            watch_memory=False,
        )


def compare(args: argparse.Namespace, scratch: Path) -> None:
    index = speech_index(args.corpus.absolute())
    clips = index.examples(np.resize(np.random.RandomState(0).permutation(len(index)), args.clips))
    rows = write_rows(
        scratch / "rows.jsonl", [{"path": c["audio"], "text": c["target"]} for c in clips]
    )
    seconds: dict[str, list[float]] = {side: [] for side in SIDES}
    texts = {}
    for number, side in enumerate([*SIDES] * args.rounds):
        run = theirs if "recipe" in side else ours
        result = run(side in ("recipe+", "plain"), rows, args, scratch / str(number))
        seconds[side].append(result["wall_s"])
        texts[side] = result["texts"]
        print(side, f"{result['wall_s']:.0f}", file=sys.stderr, flush=True)
    targets = [clip["target"] for clip in clips]
    print_table(
        ["", "Whole command, s", "In each round", "Over ours", "CER", "Transcripts that differ"],
        (
            [
                name,
                f"{median(seconds[side]):.0f}",
                ", ".join(f"{each:.0f}" for each in seconds[side]),
                f"{median(seconds[side]) / median(seconds['ours']):.2f}",
                f"{100 * basic_scores(targets, texts[side])['cer']:.2f}",
                str(sum(a != b for a, b in zip(texts[side], texts["recipe"], strict=True))),
            ]
            for side, name in SIDES.items()
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model's folder")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--clips", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=1, help="of every side, for their medians")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))
