"""What each layout does to short clips and to long audio.

    python -m benchmarks.layouts TRAIN EVAL key=value ... --variant "speech.layout=trim" ...

Each variant tunes the model in this process. Rows of EVAL that last over 30 s are scored apart.
`--join N` adds up to three such recordings, each made of N of EVAL's clips.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measure import print_table
from benchmarks.stock_score import character_errors
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.data.feed import EvaluationFeed, in_process
from whisper_ray.storage import write_json_lines
from whisper_ray.tasks import create_task
from whisper_ray.training import bare
from whisper_ray.training.evaluation import Evaluator
from whisper_ray.training.events import Scored
from whisper_ray.training.job import evaluation_feed


def with_joined_recordings(clips: list[dict], count: int, folder: Path) -> Path:
    rows = [{"path": clip["audio"], "text": clip["target"]} for clip in clips]
    pause = np.zeros(audio.SAMPLE_RATE // 2, np.float32)
    for start in range(0, len(clips) - count + 1, count)[:3] if count else ():
        group = clips[start : start + count]
        sounds = [part for clip in group for part in (audio.load(clip["audio"]), pause)]
        soundfile.write(folder / f"{start}.wav", np.concatenate(sounds), audio.SAMPLE_RATE)
        rows.append({"path": f"{start}.wav", "text": " ".join(clip["target"] for clip in group)})
    write_json_lines(folder / "eval.jsonl", rows)
    return folder / "eval.jsonl"


def scores(feed: EvaluationFeed, model_folder: Path, device: str) -> list[float]:
    """Short clips' CER, the same with each clip's held to 100, and the long recordings' CER."""
    network, events = feed.task.network(), []
    config = load_config({"train.precision": "fp32"})
    evaluator = Evaluator(feed, network, config, bare.alone(device), in_process, events.append)
    evaluator.evaluate(evaluator.place(network.load(model_folder)), 0, "final", "")
    (rows,) = (event.predictions for event in events if isinstance(event, Scored))
    errors, lengths = character_errors(
        *([row[k] for row in rows] for k in ("target", "prediction"))
    )
    long, held = feed.index.column("length") > 30 * audio.SAMPLE_RATE, np.minimum(errors, lengths)
    parts = ((errors, ~long), (held, ~long), (errors, long))
    return [100 * counts[rows].sum() / lengths[rows].sum() for counts, rows in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("eval", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--variant", action="append", default=[])
    parser.add_argument("--clips", type=int, help="score only EVAL's first rows")
    parser.add_argument("--join", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--base", action="store_true", help="score the base model too")
    args = parser.parse_args()
    config = load_config(
        "model=openai/whisper-tiny", "checkpoint.keep=0", f"data.train={args.train}", *args.settings
    )
    task = create_task(config)
    clips = task.index(args.eval.absolute(), "eval").table.to_pylist()[: args.clips]
    with tempfile.TemporaryDirectory() as scratch:
        table = with_joined_recordings(clips, args.join, Path(scratch))
        feed = evaluation_feed(config, task, task.index(table, "eval"))
        device = "cpu" if config.device == "auto" else config.device

        def show(name: str, seed: object, folder: Path) -> None:
            cells = (f"{score:.1f}" for score in scores(feed, folder, device))
            print(f"| {name} | {seed} | {' | '.join(cells)} |", flush=True)

        print_table(["variant", "seed", "short CER", "without loops", "long CER"], [])
        if args.base:
            show("base", "", task.model.folder_with_weights())
        for variant, seed in product(args.variant, args.seeds):
            words = (*variant.split(), f"train.seed={seed}", f"output={scratch}/run")
            bare.run(job := bare.prepare(load_config(config, *words)))
            show(variant, seed, job.folder.model)


if __name__ == "__main__":
    main()
