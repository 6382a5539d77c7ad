"""Time and memory as a corpus grows, through a random model that is too small to hide either.

    python -m benchmarks.scaling.corpus_size SPEECH_TRAIN 6500 65000 --language fa
    python -m benchmarks.scaling.corpus_size TEXT_TRAIN 100000 1000000 --batch-size 500

The real rows are repeated. Each run makes one epoch, from a corpus that it has not indexed. Linux.
"""

import argparse
import os
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import transformers as hf

from benchmarks.harness.measure import print_table, run_module
from tests.support import FLAN, make_t5, make_whisper, speech_index
from whisper_ray.hub import ModelFiles
from whisper_ray.storage import read_json_lines, write_json_lines

_VOCABULARY = 1000  # with 32,000, the head would be nearly all of the work


def prepare(args: argparse.Namespace, folder: Path) -> list[dict]:
    """Writes the model, and gives the rows."""
    if args.language:
        make_whisper(folder)
        clips = speech_index(args.train.absolute()).table.to_pylist()
        return [{"path": clip["audio"], "text": clip["target"]} for clip in clips]
    rows = read_json_lines(args.train)
    texts = (text for row in rows for text in row.values())
    tokenizer = hf.AutoTokenizer.from_pretrained(ModelFiles(FLAN).folder())
    make_t5(folder, tokenizer=tokenizer.train_new_from_iterator(texts, _VOCABULARY), layers=1)
    return rows


def measure(rows: list[dict], count: int, args: argparse.Namespace, scratch: Path) -> list[str]:
    table, output = scratch / f"{count}.jsonl", scratch / str(count)
    write_json_lines(table, islice(cycle(rows), count))
    words = [f"model={scratch}/model", f"data.train={table}", f"output={output}", "train.epochs=1"]
    words += [f"train.batch_size={args.batch_size}", "train.dropout=0", *args.set]
    words += [f"data.language={args.language}"] if args.language else []
    result = run_module("whisper_ray", "train", "--json", *words)
    assert result["examples_seen"] == count
    held = result["held_series_gib"]
    each_second, began = len(held) / result["wall_s"], result["seconds"]["startup"]
    training = held[round(began * each_second) :][: round(result["seconds"]["train"] * each_second)]
    tenth = len(training) // 10
    return [
        f"{count:,}",
        f"{result['steps']:,}",
        f"{result['seconds']['startup']:.0f} s",
        f"{result['seconds']['train']:.0f} s",
        f"{count / result['seconds']['train']:,.0f}",
        f"{result['held_gib']:.2f}",
        f"{median(training[tenth : 2 * tenth]):.2f}, {median(training[-2 * tenth : -tenth]):.2f}",
        "yes" if _spilled(Path(os.environ["RAY_TMPDIR"])) else "no",
    ]


def _spilled(folder: Path) -> bool:
    """Ray deletes what it spilled, but its raylet logs the first time."""
    (log,) = folder.glob("ray/session_latest/logs/raylet.out")
    return b"Spilled" in log.read_bytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--language", help="for speech")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--set", nargs="+", default=[], help="more settings, as key=value")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(WHISPER_RAY_CACHE=folder, RAY_TMPDIR=folder, RAY_ADDRESS="local")
        rows = prepare(args, Path(folder, "model"))
        header = ["rows", "updates", "start-up", "training", "a second", "peak GiB"]
        print_table(
            [*header, "GiB early, late", "spilled"],
            (measure(rows, count, args, Path(folder)) for count in args.counts),
        )
