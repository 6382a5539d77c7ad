"""What each layout does to short clips and to long audio.

    python -m benchmarks.quality.layouts TRAIN EVAL key=value ... --variant "speech.layout=trim" ...

Each variant tunes the model in this process. Rows of EVAL that last over 30 s are scored apart.
`--join N` adds up to three such recordings, each made of N of EVAL's clips.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
import torch

from benchmarks.harness.measure import print_table
from benchmarks.harness.scores import character_errors
from tests.support import tensors
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.job.feeds import EvaluationFeed, in_process
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.job.specs import task_of
from whisper_ray.planner.layout import Layout
from whisper_ray.runs.events import Event, Scored
from whisper_ray.storage import write_json_lines
from whisper_ray.training import bare
from whisper_ray.training.allocator import reuse_freed_memory
from whisper_ray.training.evaluation import Evaluator

LONG_SAMPLES = 30 * audio.SAMPLE_RATE
COLUMNS = ("short CER", "held to 100", "long CER", "short loss", "packed loss")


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


def packed_loss(feed: EvaluationFeed, model_folder: Path) -> float:
    """In whole windows with timestamps, as long audio is read. No loop can sway this."""
    settings = {"layout": "pack", "crop": False, "lone": 0, "timestamps": 1}
    spec = feed.task.spec
    task = feed.task.with_spec(replace(spec, speech=spec.speech.model_copy(update=settings)))
    clips = [clip for clip in feed.index.table.to_pylist() if clip["length"] <= LONG_SAMPLES]
    batches = [task.encode([row]) for row in task.arrange(clips, np.random.RandomState(0))]
    network = task.network()
    objective = network.objective(network.load(model_folder)).eval()
    with torch.no_grad():
        total = sum(objective(**tensors(batch)).item() for batch in batches)
    return total / sum(batch.tokens for batch in batches)


def scores(feed: EvaluationFeed, model_folder: Path, device: str) -> list[str]:
    """As `COLUMNS` names them."""
    events: list[Event] = []
    network, layout = feed.task.network(), Layout(device, precision="fp32")
    evaluator = Evaluator(feed, network, layout, bare.alone(device), in_process, events.append)
    evaluator.evaluate(evaluator.placement.model(network.load(model_folder)), 0, "final", "")
    (scored,) = (event for event in events if isinstance(event, Scored))
    errors, lengths = character_errors(
        *([row[k] for row in scored.predictions] for k in ("target", "prediction"))
    )
    long, held = feed.index.column("length") > LONG_SAMPLES, np.minimum(errors, lengths)
    parts = ((errors, ~long), (held, ~long), (errors, long))
    rates = (100 * counts[rows].sum() / lengths[rows].sum() for counts, rows in parts)
    losses = (scored.metrics["loss"], packed_loss(feed, model_folder))
    return [*(f"{rate:.1f}" for rate in rates), *(f"{loss:.3f}" for loss in losses)]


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
    reuse_freed_memory()
    config = load_config(
        "model=openai/whisper-tiny", "checkpoint.keep=0", f"data.train={args.train}", *args.settings
    )
    task = task_of(config)
    clips = task.index(args.eval.absolute(), "eval").table.to_pylist()[: args.clips]
    with tempfile.TemporaryDirectory() as scratch:
        table = with_joined_recordings(clips, args.join, Path(scratch))
        rows = Layout.eval_rows if config.eval.batch_size == "auto" else config.eval.batch_size
        feed = EvaluationFeed(task, task.index(table, "eval"), rows)
        device = "cpu" if config.device == "auto" else config.device

        def show(name: str, seed: object, folder: Path) -> None:
            cells = scores(feed, folder, device)
            print(f"| {name} | {seed} | {' | '.join(cells)} |", flush=True)

        print_table(["variant", "seed", *COLUMNS], [])
        if args.base:
            show("base", "", task.model.folder_with_weights())
        for variant, seed in product(args.variant, args.seeds):
            words = (*variant.split(), f"train.seed={seed}", f"output={scratch}/run")
            bare.run(job := resolve_unplanned(load_config(config, *words)))
            show(f"`{variant}`", seed, job.folder.model)


if __name__ == "__main__":
    main()
