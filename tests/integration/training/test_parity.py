"""Workers, ZeRO stage, offload and accumulation decide who computes what, and never the result."""

import os
import pickle
from dataclasses import replace

import pytest
import torch

from tests.support import checkpoint_at, largest_gap, saved_weights
from tests.support.reference import parity_settings, train_plainly
from tests.support.restoring import in_shards
from whisper_ray.config import load_config
from whisper_ray.config.schema import CheckpointConfig
from whisper_ray.job.feeds import in_process
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.runs.events import Stepped
from whisper_ray.storage import RunFolder
from whisper_ray.training import bare, loop
from whisper_ray.training.distributed import DistributedContext

# Model, stage, accumulation and offload. Each model meets each stage, and each stage both splits.
LAYOUTS = [
    *(("whisper", stage, (4, 1)[stage % 2], "none") for stage in range(4)),
    *(("mt5", stage, (1, 4)[stage % 2], "none") for stage in range(4)),
    ("whisper", 3, 4, "all"),
    ("mt5", 2, 4, "optimizer"),
]


def laid_out(job, folder, **layout):
    folder.mkdir()
    RunFolder(folder).write_record({})
    return replace(job.with_layout(replace(job.layout, **layout)), folder=RunFolder(folder))


def run_rank(rank, ranks, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/ranks", rank=rank, world_size=ranks
    )
    context = DistributedContext(torch.device("cpu"))
    for job in pickle.loads((folder / "jobs").read_bytes()):
        events = []
        loop.run(job, context, in_process, events.append)
        if context.is_leader:
            (job.folder.path / "events").write_bytes(pickle.dumps(events))


@pytest.fixture(scope="module")
def references(whisper, mt5, tmp_path_factory):
    found = {}
    for name, model in {"whisper": whisper, "mt5": mt5}.items():
        folder = tmp_path_factory.mktemp(f"reference-{name}")
        settings = parity_settings(model, folder)
        more = {"output": folder, "checkpoint.keep": 0, "zero.compile_adam": False}
        job = resolve_unplanned(load_config(settings, more))
        found[name] = (job, *train_plainly(settings, folder))
    return found


@pytest.fixture(scope="module", params=[1, 2], ids=["1 worker", "2 workers"])
def runs(request, references, tmp_path_factory):
    """Every layout, run in turn by one group of processes."""
    ranks, folder = request.param, tmp_path_factory.mktemp("parity")
    jobs = {
        (name, stage, accumulation, offload): laid_out(
            references[name][0],
            folder / f"{name}-{stage}-{accumulation}-{offload}",
            stage=stage,
            offload=offload,
            accumulation=accumulation,
            recompute=accumulation == 4,
        )
        for name, stage, accumulation, offload in LAYOUTS
    }
    (folder / "jobs").write_bytes(pickle.dumps(list(jobs.values())))
    if ranks == 1:
        for job in jobs.values():
            (job.folder.path / "events").write_bytes(pickle.dumps(bare.run(job)))
    else:
        torch.multiprocessing.spawn(run_rank, (ranks, folder), nprocs=ranks)
    return jobs


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_weights_are_those_of_plain_pytorch(references, runs, layout):
    job, (_, weights, losses) = runs[layout], references[layout[0]]
    events = pickle.loads((job.folder.path / "events").read_bytes())
    assert [e.loss for e in events if isinstance(e, Stepped)] == pytest.approx(losses, abs=1e-5)
    assert largest_gap(saved_weights(job.folder.model), weights) < 1e-5


@pytest.mark.parametrize("name", ["whisper", "mt5"])
def test_the_comparison_covers_the_hard_cases(references, runs, name):
    job, weights, _ = references[name]
    assert largest_gap(saved_weights(job.task.model.name), weights) > 1e-3  # training moved them
    feed = next(job for key, job in runs.items() if key[::2] == (name, 4)).training
    for ranks in (1, 2):
        assert len({len(feed.make(step, 0, ranks).passes) for step in job.steps_left}) > 1
    if name == "whisper":  # some windows are cropped
        lengths = [row.source_length for rows in feed.passes(4, 0, 1) for row in rows]
        assert min(lengths) < max(lengths) == 1500
    assert [batch.tokens for batch in feed.make(3, 1, 2).passes] == [0]  # an idle rank


def test_three_workers_resume_what_fewer_or_more_began(references, tmp_path):
    """Three, because it divides none of the model's sizes."""
    job, weights, _ = references["mt5"]
    first = replace(laid_out(job, tmp_path / "first"), checkpoint=CheckpointConfig(every=2, keep=2))
    checkpoint = checkpoint_at(2, first, bare.run(first))
    offloaded = {"stage": 2, "offload": "optimizer"}
    of_four = in_shards(checkpoint, 4, tmp_path / "shards")
    jobs = [
        replace(laid_out(job, tmp_path / "fewer", stage=3), resume_from=checkpoint),
        replace(laid_out(job, tmp_path / "more", **offloaded), resume_from=of_four),
    ]
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    torch.multiprocessing.spawn(run_rank, (3, tmp_path), nprocs=3)
    for rest in jobs:
        assert largest_gap(saved_weights(rest.folder.model), weights) < 1e-5


def test_ranks_that_lay_out_their_own_groups_make_the_same_update(whisper, tmp_path):
    """Each has a group to itself, and they need different numbers of passes."""
    settings = {"speech.pack_within": 12, "train.max_steps": 2, "train.micro_batch_size": 1}
    settings |= {"output": tmp_path, "checkpoint.keep": 0, "skills.no_speech": 0.4}
    job = resolve_unplanned(load_config(parity_settings(whisper, tmp_path), settings))
    counts = [[len(job.training.passes(step, rank, 2)) for rank in (0, 1)] for step in (1, 2)]
    assert any(mine != theirs for mine, theirs in counts)
    (tmp_path / "jobs").write_bytes(pickle.dumps([laid_out(job, tmp_path / "two", stage=3)]))
    torch.multiprocessing.spawn(run_rank, (2, tmp_path), nprocs=2)
    bare.run(job)
    assert (
        largest_gap(saved_weights(tmp_path / "two/model"), saved_weights(job.folder.model)) < 1e-5
    )


def test_a_separate_head_stays_separate(runs):
    for job in (job for (name, *_), job in runs.items() if name == "mt5"):
        weights = saved_weights(job.folder.model)
        assert (weights["lm_head.weight"] - weights["shared.weight"]).abs().mean() > 0.1
