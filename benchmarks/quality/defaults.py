"""The default settings on small corpora, beside variants of them. Stock transformers scores each.

python -m benchmarks.quality.defaults TRAIN EVAL --clips 10 100 --variant --variant train.epochs=10

It trains in this process, by the same loop as `train`. A variant is any number of settings, so one
with none is the defaults.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf

from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from benchmarks.quality.skills import Stock, errors_of
from tests.support import write_rows
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.training import bare
from whisper_ray.training.allocator import reuse_freed_memory


@torch.no_grad()
def scores(stock: Stock, clips: list[dict[str, Any]], token: str | None = None) -> list[str]:
    """The CER, and how often the language is detected. `token` is one that was borrowed for it."""
    heard = stock.hear([audio.load(clip["audio"]) for clip in clips])
    languages = [token or clip["language"] for clip in clips]
    cer, _ = errors_of(clips, stock.write(heard, languages))
    return [f"{cer:.1f}", f"{np.mean(np.array(stock.first(heard)[1]) == languages):.0%}"]


def compare(args: argparse.Namespace, scratch: Path) -> None:
    clips, held_out = clips_of(args.train), clips_of(args.eval)[:: args.every]
    others = clips_of(args.others)[:: args.every] if args.others else []
    order = np.random.RandomState(0).permutation(len(clips))

    def measured(folder: str, token: str | None = None) -> list[str]:
        stock = Stock(folder)
        return scores(stock, held_out, token) + (scores(stock, others) if others else [])

    def trained(count: int, variant: list[str]) -> list[str]:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        chosen = (clips[at] for at in order[:count])
        rows = [
            {"path": c["audio"], "text": c["target"], "language": c["language"]} for c in chosen
        ]
        data = {"train": write_rows(folder / "a.jsonl", rows)}
        settings = {"model": args.model, "data": data, "output": folder / "run"}
        job = resolve_unplanned(
            load_config(settings, "checkpoint.keep=0", "skills.probe=false", *variant)
        )
        bare.run(job)
        name = f"`{' '.join(variant)}`" if variant else "the defaults"
        run = [str(count), name, str(job.steps), f"{job.optimizer.peak_rate:g}"]
        return run + measured(str(job.folder.model), job.task.language)

    def rows() -> Any:
        yield ["0", "the base model", "", "", *measured(args.model)]
        yield from (trained(*each) for each in product(args.clips, args.variant or [[]]))

    of_others = ["Other languages' CER", "Detected"] * bool(others)
    header = ["Clips", "Settings", "Updates", "Rate", "CER", "Its language detected", *of_others]
    print_table(header, rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("eval", type=Path)
    parser.add_argument("--others", type=Path, help="clips in other languages")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--clips", type=int, nargs="+", default=[10, 100, 2000])
    parser.add_argument("--every", type=int, default=1, help="score only one clip in so many")
    parser.add_argument("--variant", nargs="*", action="append", default=[])
    reuse_freed_memory()
    hf.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))
