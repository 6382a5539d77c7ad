"""Our update on one card, beside the usual recipe's and offline packing's, on random weights.

    python -m benchmarks.throughput.card [--models tiny small large-v3] [--set key=value ...]

It needs no Ray, DeepSpeed, network or corpus, and runs on the CPU if there is no card. It fails if
our gradients are not the stock model's, or if an update takes more memory than was planned.
"""

import argparse
import copy
import gc
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from benchmarks.baselines.stock_step import StockStep, autocast, packed_offline, stock_loss
from benchmarks.harness.measure import print_table
from benchmarks.harness.synthetic import made_up_clips, our_windows, random_pass
from whisper_ray.config import load_config
from whisper_ray.data.passes import deal
from whisper_ray.job.specs import layout_spec, storage_spec, task_spec
from whisper_ray.planner.hardware import GIB, this_machine
from whisper_ray.planner.memory import MemoryEstimator
from whisper_ray.planner.model_profile import ModelProfile
from whisper_ray.planner.plan import Plan
from whisper_ray.planner.workload import Workload
from whisper_ray.tasks.base import Batch, Shape, Update
from whisper_ray.tasks.published_shapes import PUBLISHED, whisper_shape
from whisper_ray.tasks.specs import TrainableSpec
from whisper_ray.tasks.speech.skills.projection import measuring_directions, project_gradients
from whisper_ray.tasks.speech.task import SpeechTask
from whisper_ray.tasks.speech.varlen.inputs import in_standard_sizes
from whisper_ray.training import bare
from whisper_ray.training.allocator import reuse_freed_memory, worker_environment
from whisper_ray.training.distributed import DTYPES, DistributedContext, on_host
from whisper_ray.training.random_models import engine_for, random_objective

SHAPES = {name.removeprefix("openai/whisper-"): s for name, s in PUBLISHED.items() if "/wh" in name}
SHAPES["toy"] = whisper_shape(64, 1)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_GRAPHS = "train.cuda_graphs=auto"
_FP32_GAP, _HALF_GAP = 1e-3, 3  # the second is in units of the gap that the recipe's autocast has


def seconds_each(work: Callable[[Any], object], items: Sequence[Any]) -> float:
    torch.get_device_module(DEVICE).synchronize()
    started = time.perf_counter()
    for item in items:
        work(item)
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - started) / len(items)


def free_memory() -> None:
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def on_device(batch: Batch) -> dict[str, torch.Tensor]:
    return {name: tensor.to(DEVICE) for name, tensor in on_host(batch).inputs.items()}


def peak_operations(dtype: torch.dtype) -> float:
    """A second, in one large product."""
    side = 8192 if DEVICE == "cuda" else 512
    matrix = torch.randn(side, side, device=DEVICE, dtype=dtype)
    return 2 * side**3 / min(seconds_each(matrix.mm, [matrix] * 10) for _ in range(3))


@dataclass
class Comparison:
    name: str
    args: argparse.Namespace
    more: Sequence[str] = ()

    def __post_init__(self) -> None:
        args, random = self.args, np.random.RandomState(0)
        config = load_config(
            {"train.batch_size": args.batch_size, "workers": 1}, *args.set, *self.more
        )
        shape, spec = SHAPES[self.name], task_spec(config)
        self.cost_model = SpeechTask.cost_model(shape, spec)
        self.trainable = SpeechTask.trainable(spec)
        count = args.warm_up + args.rounds * args.updates
        self.clips = [made_up_clips(args.batch_size, args.seconds, random) for _ in range(count)]
        self.windows = [our_windows(clips, random) for clips in self.clips]
        self.noise = random.standard_normal((shape.get("num_mel_bins", 80), 3000)).astype("f4")
        longest, rows = self.cost_model.longest, max(map(len, self.windows))
        extremes = frozenset([longest, Shape(1, 100, 5)])
        workload = Workload(args.batch_size, longest, extremes, rows, None, self.windows)
        self.profile = ModelProfile(self.cost_model, self.trainable)
        specs = (layout_spec(config), storage_spec(config))
        self.plan = Plan.make(MemoryEstimator(self.profile, workload, args.hardware, *specs))
        self.dtype = DTYPES[self.plan.layout.precision]

    def _pass(self, windows: Sequence[Any]) -> Batch:
        batch = random_pass(windows, self.noise)
        padded = in_standard_sizes(batch.inputs) if self.plan.layout.graphs else batch.inputs
        return replace(batch, inputs=padded)

    def ours(self) -> tuple[float, float | None]:
        """Seconds an update, with the copy to the card; and the most bytes that it reserved."""
        layout, args = self.plan.layout, self.args
        updates = [
            Update(step, list(map(self._pass, deal(windows, 1, layout.pass_limits)[0])))
            for step, windows in enumerate(self.windows, 1)
        ]
        objective = random_objective(self.cost_model, self.trainable, DEVICE)
        if self.trainable.projects:
            with measuring_directions(objective.model) as directions, torch.no_grad():
                objective.read(**on_device(random_pass(self.windows[0][-7:], self.noise)))
            project_gradients(objective.model, directions)
        objective = objective.cpu()
        free_memory()
        alone = partial(DistributedContext, torch.device(DEVICE), alone=True)
        context = bare.alone(DEVICE) if layout.stage else alone()
        with closing(engine_for(objective, self.cost_model, layout, context)) as engine:
            del objective
            engine.dry_run(self.cost_model.blank(self.plan.budget.heaviest))
            apply = partial(engine.apply, learning_rate=1e-5)
            seconds_each(apply, updates[: args.warm_up])
            starts = range(args.warm_up, len(updates), args.updates)
            seconds = median(seconds_each(apply, updates[at : at + args.updates]) for at in starts)
            return seconds, torch.cuda.max_memory_reserved() if DEVICE == "cuda" else None

    def operations(self) -> float:
        """Of one of our updates, without padding or recomputing."""
        return fmean(
            sum(
                self.profile.operations(Shape(1, w.source_length, w.target_length), False)
                for w in u
            )
            for u in self.windows[self.args.warm_up :]
        )

    def peers(self) -> list[float]:
        """Clips a second for the recipe, and for it on windows that were packed beforehand."""
        torch.backends.cuda.enable_cudnn_sdp(True)  # their one shape repays its planning
        trainable = TrainableSpec(lora=self.trainable.lora)
        step = StockStep(random_objective(self.cost_model, trainable, DEVICE).model, self.dtype)
        clips = [clip for some in self.clips for clip in some]
        packed = packed_offline(clips)
        size = max(1, round(self.args.batch_size * len(packed) / len(clips)))
        sides = [([[clip] for clip in self.clips[0]], 1), (packed[:size], len(clips) / len(packed))]
        return [each * len(rows) / self._time(step, rows) for rows, each in sides]

    def _time(self, step: StockStep, windows: list[list[dict]]) -> float:
        """In the fewest passes that fit."""
        batch, rows = step.batch(windows), len(windows)
        while True:
            try:
                once = min(seconds_each(partial(step, rows=rows), [batch]) for _ in range(2))
                break
            except torch.OutOfMemoryError:
                rows //= 2
            free_memory()
        batches = [batch] * min(self.args.updates, 1 + int(1 / once))
        rounds = range(self.args.rounds)
        return median(seconds_each(partial(step, rows=rows), batches) for _ in rounds)

    def gradient_gaps(self) -> list[float]:
        """From the stock model's in fp32, window by window: ours, ours in half, and autocast's."""
        objective = random_objective(self.cost_model, self.trainable, DEVICE)
        windows, model = self.windows[0], objective.model

        def gradient(module: Any, loss: Callable[..., torch.Tensor], passes: list[Batch]) -> Any:
            for batch in passes:
                loss(on_device(batch)).backward()
            flat = torch.cat([p.grad.flatten() for p in module.parameters() if p.requires_grad])
            module.zero_grad()
            return flat

        def stock(dtype: torch.dtype, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
            with autocast(model, dtype):
                return stock_loss(model, inputs)

        def gap(found: torch.Tensor) -> float:
            return float((found - exact).square_().sum().sqrt() / exact.square().sum().sqrt())

        alone = [random_pass([window], self.noise) for window in windows]
        together = [self._pass(windows[at : at + 5]) for at in range(0, len(windows), 5)]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            exact = gradient(model, partial(stock, torch.float32), alone)
            in_fp32 = gap(gradient(model, lambda inputs: objective(**inputs), together))
        half = copy.deepcopy(objective).to(self.dtype)
        in_half = gap(gradient(half, lambda inputs: half(**inputs), together))
        return [in_fp32, in_half, gap(gradient(model, partial(stock, self.dtype), alone))]


def compare(name: str, args: argparse.Namespace) -> tuple[list[str], list[str], list[str]]:
    """A row of each table, and the faults."""
    job, faults = Comparison(name, args), []
    seconds, reserved = job.ours()
    speed, planned = args.batch_size / seconds, job.plan.budget.device_bytes
    share = job.operations() / seconds / peak_operations(job.dtype)
    speeds = [name, f"**{speed:,.1f}**", f"{share:.0%}"]
    checks = [name, f"{reserved / GIB:.1f}" if reserved else "", f"{planned / GIB:.1f}"]
    if reserved and reserved > planned:
        faults.append(f"{name} took more memory than was planned.")
    if DEVICE == "cuda":
        graphed = Comparison(name, args, [_GRAPHS])
        speeds.append(f"{args.batch_size / graphed.ours()[0]:,.1f}")
    if not args.alone:
        free_memory()
        speeds += [f"{peer:,.1f} ({speed / peer:.1f} times)" for peer in job.peers()]
        free_memory()
        in_fp32, in_half, of_autocast = gaps = job.gradient_gaps()
        checks += [f"{gap:.0e}" for gap in gaps]
        if not (in_fp32 < _FP32_GAP and in_half < max(_FP32_GAP, _HALF_GAP * of_autocast)):
            faults.append(f"{name}'s gradients are not the stock model's.")
    print(*speeds, *checks[1:], job.plan.layout, file=sys.stderr, flush=True)
    return speeds, checks, faults


def main(words: list[str]) -> list[str]:
    on_card = DEVICE == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["tiny", "small", "large-v3"] if on_card else ["toy"]
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=usual)
    parser.add_argument("--batch-size", type=int, default=32 if on_card else 8)
    parser.add_argument("--seconds", type=float, default=4, help="of a clip, on average")
    parser.add_argument("--warm-up", type=int, default=40 if on_card else 1, help="untimed updates")
    parser.add_argument("--updates", type=int, default=15 if on_card else 1, help="in a round")
    parser.add_argument("--rounds", type=int, default=3, help="for their median")
    parser.add_argument("--alone", action="store_true", help="with no peer, and no gradients")
    parser.add_argument("--set", nargs="+", default=[], help="our settings, as key=value")
    args = parser.parse_args(words)
    args.hardware = this_machine(with_gpus=True)
    speeds, checks, faults = zip(*(compare(name, args) for name in args.models), strict=True)
    graphs = [f"With `{_GRAPHS}`"] * on_card
    peers = [] if args.alone else ["The recipe", "Packed offline"]
    print_table(["Clips a second", "whisper-ray", "Its share of the peak", *graphs, *peers], speeds)
    print()
    gaps = [] if args.alone else ["Gradient's gap, fp32", "In our precision", "Autocast's"]
    print_table(["", "Peak GiB", "Planned", *gaps], checks)
    return [fault for some in faults for fault in some]


if __name__ == "__main__":
    # They are read as a process starts. The peers get them too.
    if variables := worker_environment():
        os.execve(sys.executable, sys.orig_argv, os.environ | variables)
    reuse_freed_memory()
    sys.exit("\n".join(main(sys.argv[1:])) or None)
