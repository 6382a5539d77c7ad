"""`evaluate` beside `Seq2SeqTrainer` with `predict_with_generate`: whole commands, and scores.

python -m benchmarks.throughput.evaluation MODEL CORPUS --language fa

A small corpus is repeated.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.measure import print_table, run_module
from benchmarks.harness.scores import BASIC, basic_scores
from tests.support import speech_index, write_rows
from whisper_ray.storage import read_json_lines


def compare(args: argparse.Namespace, scratch: Path) -> None:
    index = speech_index(args.corpus.absolute())
    clips = index.examples(np.resize(np.random.RandomState(0).permutation(len(index)), args.clips))
    rows = write_rows(
        scratch / "rows.jsonl", [{"path": c["audio"], "text": c["target"]} for c in clips]
    )
    ours = run_module(
        *("whisper_ray", "evaluate", "--json", f"model={args.model}", f"data.eval={rows}"),
        *(f"data.language={args.language}", "eval.batch_size=16", f"output={scratch}/ours"),
        *(BASIC, "data.drop_overlap=[]"),  # the peer scores every row, trained on or not
        watch_memory=False,
    )
    theirs = run_module(
        *(
            "benchmarks.baselines.seq2seq_trainer",
            args.model,
            rows,
            scratch / "recipe",
            "--evaluate",
        ),
        *("--batch-size", 16, "--learning-rate", 0, "--language", args.language),
        watch_memory=False,
    )
    theirs["metrics"] = basic_scores([clip["target"] for clip in clips], theirs["texts"])
    print_table(
        ["", "whole command, s", "WER", "CER"],
        (
            [name, f"{r['wall_s']:.0f}", *(f"{r['metrics'][m]:.4%}" for m in ("wer", "cer"))]
            for name, r in {"`Seq2SeqTrainer`": theirs, "whisper-ray": ours}.items()
        ),
    )
    written = (row["prediction"] for row in read_json_lines(Path(ours["predictions_file"])))
    same = sum(a == b for a, b in zip(written, theirs["texts"], strict=True))
    print(f"\n{same} of {len(clips)} transcripts are the same. {ours['looping']} loop.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model's folder")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--clips", type=int, default=500)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))
