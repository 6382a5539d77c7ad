"""The decisions that follow a crash."""

from dataclasses import replace

import pytest

from tests.support.reference import parity_settings
from whisper_ray.config import load_config
from whisper_ray.errors import RunError
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.launch.recovery import Crash, with_less_memory
from whisper_ray.runs.events import Phase
from whisper_ray.tasks.base import Shape


@pytest.mark.parametrize(
    ("error", "kernel_killed", "is_memory", "is_code"),
    [
        ("Traceback\ntorch.OutOfMemoryError: CUDA out of memory.", False, True, True),
        ("Traceback\nRuntimeError: DefaultCPUAllocator: can't allocate memory", False, True, True),
        ("ActorDiedError: it may have been killed by the OOM killer", False, False, False),
        ("ActorDiedError", True, True, False),
        ("Traceback\nRuntimeError: Connection closed by peer", False, False, False),
        ("Traceback\nKeyError: 'x'", False, False, True),
    ],
)
def test_a_crash_is_told_by_its_cause(error, kernel_killed, is_memory, is_code):
    crash = Crash(Phase.TRAINING, error, kernel_killed)
    assert (crash.is_out_of_memory, crash.is_a_fault_in_code) == (is_memory, is_code)


def test_passes_shrink_until_nothing_can_and_the_updates_stay(mt5, tmp_path):
    config = load_config(
        parity_settings(mt5, tmp_path), {"output": tmp_path, "checkpoint.background": True}
    )
    job, changes = replace(resolve_unplanned(config), heaviest=Shape(8, 150, 40)), []
    tokens = sum(batch.tokens for batch in job.training.make(1, 0, 1).passes)
    with pytest.raises(RunError, match="nothing more can shrink"):
        while True:
            job, change = with_less_memory(job, Crash(Phase.TRAINING, "", True))
            changes.append((job.heaviest.rows, change))
            assert sum(batch.tokens for batch in job.training.make(1, 0, 1).passes) == tokens
    assert [rows for rows, _ in changes] == [4, 2, 1, 1, 1]
    assert [change for _, change in changes[3:]] == [
        "train.gradient_checkpointing=true",
        "checkpoint.background=false",
    ]


@pytest.mark.parametrize(
    ("phase", "error", "changes"),
    [
        (Phase.TRAINING, "ActorDiedError", ["checkpoint.background=false"]),
        (Phase.EVALUATING, "ActorDiedError", ["checkpoint.background=false"]),
        (
            Phase.LOADING,
            "CUDA out of memory",
            ["zero.offload=optimizer zero.stage=2", "zero.offload=all zero.stage=3"],
        ),
    ],
)
def test_on_a_gpu_what_shrinks_is_the_memory_that_ran_out(mt5, tmp_path, phase, error, changes):
    settings = {"device": "cuda", "zero.offload": "none", "checkpoint.background": True}
    config = load_config(parity_settings(mt5, tmp_path), settings, {"output": tmp_path})
    job, made = replace(resolve_unplanned(config), heaviest=Shape(8, 150, 40)), []
    with pytest.raises(RunError, match="nothing more can shrink"):
        while True:
            job, change = with_less_memory(job, Crash(phase, error, "CUDA" not in error))
            made.append(change)
    assert made == changes
