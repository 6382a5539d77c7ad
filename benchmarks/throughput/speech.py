"""Clips a second for Whisper: the usual recipe, that recipe on audio packed offline, us, the limit.

    python -m benchmarks.throughput.speech TRAIN --language fa

It runs on the GPU if there is one, and then reports how busy and how full the card was.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import numpy as np
import soundfile
import torch

from benchmarks.baselines.stock_step import packed_offline
from benchmarks.harness.measure import print_table, run_updates
from benchmarks.harness.models import random_model
from benchmarks.harness.releases import checked_out
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.job.specs import task_of
from whisper_ray.storage import write_json_lines
from whisper_ray.training.allocator import worker_environment

SIDES = {
    "recipe": "the recipe, as its users run it",
    "recipe+": "the recipe, with our allocator settings",
    "packed": "that on audio packed offline, without the time to pack it",
    "ours": "whisper-ray",
    "limit": "our updates in a bare loop",
    "shared": "whisper-ray, beside one busy process",
    "release": "release 0.1",
}
_OURS = ("ours", "limit", "shared", "release")
_RELEASE = "f8f1545"


def joined(clips: list[dict], seconds: float, folder: Path) -> list[dict]:
    folder.mkdir()
    rows = []
    for number, group in enumerate(filter(None, packed_offline(clips, seconds))):
        sound = np.concatenate([audio.load(clip["path"]) for clip in group])
        soundfile.write(path := folder / f"{number}.wav", sound, audio.SAMPLE_RATE)
        text = " ".join(clip["text"] for clip in group)
        rows.append({"path": str(path), "text": text, "length": len(sound)})
    return rows


@contextmanager
def watching_gpu(journal: Path, steps: range) -> Iterator[list[list[float]]]:
    """The card's busy percentage and MiB in use, sampled while the journal is within `steps`."""
    samples: list[list[float]] = []
    if not torch.cuda.is_available():
        yield samples
        return
    query = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]

    def sample() -> None:
        for line in smi.stdout or []:
            if journal.exists() and journal.read_bytes().count(b"\n") in steps:
                samples.append([float(value) for value in line.split(b",")])

    with subprocess.Popen(
        ["nvidia-smi", "--id=0", "--loop-ms=100", *query], stdout=subprocess.PIPE
    ) as smi:
        threading.Thread(target=sample, daemon=True).start()
        try:
            yield samples
        finally:
            smi.terminate()


@contextmanager
def busy_process(journal: Path) -> Iterator[None]:
    """It spins from the end of the first update."""
    waits = (
        f"while not (os.path.exists(p := {str(journal)!r}) and os.path.getsize(p)): time.sleep(.1)"
    )
    code = f"import os, time\n{waits}\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(side: str, clips: list[dict], args: argparse.Namespace, scratch: Path) -> list[float]:
    """Clips a second, then the card's busy share and its peak GiB, where there is a card."""
    # Our updates differ with their clips. The recipe's are all alike, and slow.
    updates = min(args.updates, args.recipe_updates) if "recipe" in side else args.updates
    output, steps, per_update = scratch / side, args.warm_up + updates, args.batch_size
    if side in _OURS:
        write_json_lines(scratch / "rows.jsonl", clips)
        verb = ["whisper_ray", "train", "--json"]
        command = ["benchmarks.baselines.bare_loop"] if side == "limit" else verb
        command += [f"model={args.model}", f"output={output}", f"data.train={scratch}/rows.jsonl"]
        command += [f"data.language={args.language}", f"train.batch_size={args.batch_size}"]
        # Far more than are timed, or all their audio would be decoded before the first.
        command += [
            f"train.max_steps={steps if side == 'limit' else 1000}",
            "checkpoint.keep=0",
            *args.set,
        ]
        command += [f"train.precision={args.precision}"]
    else:
        rows, size = clips, args.batch_size
        if "recipe" in side:
            size = per_update = args.recipe_batch_size or size
        if side == "packed":  # with about as many clips in an update
            rows = joined(clips, 30, scratch / "windows")
            size = max(1, round(size * len(rows) / len(clips)))
            rows = rows[: len(rows) // size * size]
            per_update = size * fmean(r["length"] for r in rows) / fmean(c["length"] for c in clips)
        write_json_lines(scratch / "rows.jsonl", rows[: steps * size])
        command = [
            "benchmarks.baselines.seq2seq_trainer",
            args.model,
            scratch / "rows.jsonl",
            output,
        ]
        usual = "bf16" if torch.cuda.is_available() else "fp32"
        precision = usual if args.precision == "auto" else args.precision
        command += ["--batch-size", size, "--learning-rate", 1e-5, "--language", args.language]
        command += ["--updates", steps, "--precision", precision]
        command += ["--our-allocator"] * (side != "recipe")
    journal, variables = output / "metrics.jsonl", worker_environment()
    if side not in _OURS:  # alone on the machine, threads that spin are a little faster
        variables = {} if side == "recipe" else {"GLIBC_TUNABLES": variables["GLIBC_TUNABLES"]}
    if side == "release":
        variables = {"PYTHONPATH": str(checked_out(_RELEASE, scratch / "code"))}
    with (
        watching_gpu(journal, range(args.warm_up, steps)) as samples,
        busy_process(journal) if side == "shared" else nullcontext(),
    ):
        timed = run_updates(command, journal, steps, variables)[args.warm_up :]
    speed = per_update / fmean(line["seconds"] for line in timed)
    if not samples:
        return [speed]
    busy, used = zip(*samples, strict=True)
    return [speed, fmean(busy), max(used) / 1024]


def compare(args: argparse.Namespace, scratch: Path) -> None:
    if args.random_weights:
        args.model = random_model(args.model, scratch / "model")
    task = task_of(load_config({"model": args.model, "data.language": args.language}))
    index = task.index(args.train.absolute(), "train")
    sample = index.examples(np.random.RandomState(0).permutation(len(index)))
    clips = [{"path": c["audio"], "text": c["target"], "length": c["length"]} for c in sample]
    if args.join:
        clips = joined(clips, args.join, scratch / "joined")
    clips = clips[: min(args.clips, len(clips)) // args.batch_size * args.batch_size]
    order = Schedule(len(clips), len(clips), seed=0).examples(1)

    runs: dict[str, list[list[float]]] = {side: [] for side in args.sides}
    for side in args.sides * args.rounds:  # in turn, so that a slow spell falls on no one side
        # Our schedule shuffles, so the peers get its order.
        rows = clips if side in _OURS else [clips[at] for at in order]
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            runs[side].append(run := measure(side, rows, args, Path(folder)))
        print(side, *(f"{value:.2f}" for value in run), file=sys.stderr, flush=True)
    figures = {side: np.median(own, axis=0) for side, own in runs.items()}
    seconds = fmean(clip["length"] for clip in clips) / audio.SAMPLE_RATE
    print(f"{len(clips)} clips of {seconds:.1f} s, in updates of {args.batch_size}.\n")
    ours, on_card = figures["ours"][0], ["GPU busy, %", "GPU peak, GiB"] * torch.cuda.is_available()
    print_table(
        ["", "Clips a second", "In each round", "whisper-ray's speed over this", *on_card],
        (
            [
                SIDES[side],
                f"{speed:.2f}",
                ", ".join(f"{run[0]:.2f}" for run in runs[side]),
                f"{ours / speed:.2f}",
                *(f"{value:.1f}" for value in rest),
            ]
            for side, (speed, *rest) in figures.items()
        ),
    )


if __name__ == "__main__":
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--random-weights", action="store_true", help="of that published shape")
    parser.add_argument("--clips", type=int, default=512)
    parser.add_argument("--join", type=float, help="first join clips, up to this many seconds")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--warm-up", type=int, default=16 if on_gpu else 1, help="untimed updates")
    parser.add_argument("--updates", type=int, default=64 if on_gpu else 15)
    parser.add_argument("--recipe-updates", type=int, default=64 if on_gpu else 3, help="at most")
    parser.add_argument("--recipe-batch-size", type=int, help="if it is not the others'")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=[*SIDES], help="with ours")
    parser.add_argument("--rounds", type=int, default=1, help="of every side, for their medians")
    parser.add_argument("--set", nargs="+", default=[], help="more of our settings, as key=value")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))
