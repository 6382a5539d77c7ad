"""Reading a checkpoint back: how much is fetched, and what happens when it proves damaged."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import checkpoint_at, largest_gap, saved_weights
from tests.support.reference import parity_settings
from tests.support.restoring import counting, in_shards
from whisper_ray.checkpoints.manifest import Damaged, Shard
from whisper_ray.checkpoints.reader import CheckpointReader, weights_in
from whisper_ray.checkpoints.saved_model import save_model
from whisper_ray.checkpoints.tensor_file import TensorFile, write_tensors
from whisper_ray.config import load_config
from whisper_ray.errors import UserError
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.launch.supervisor import TrainingSupervisor
from whisper_ray.locations import locate
from whisper_ray.runs.events import FoundDamage
from whisper_ray.storage import RunFolder
from whisper_ray.training import bare


@pytest.fixture(scope="module")
def run(mt5, tmp_path_factory):
    """A finished job of two updates, and the checkpoint of its first."""
    folder = tmp_path_factory.mktemp("restoring")
    settings = {"output": folder / "run", "checkpoint.every": 1, "train.max_steps": 2}
    job = resolve_unplanned(
        load_config(parity_settings(mt5, folder), settings, {"train.batch_size": 2})
    )
    return job, checkpoint_at(1, job, bare.run(job))


def upload(checkpoint, s3, key):
    for shard in checkpoint.shards:
        with locate(s3.uri(f"{key}/{shard.file}")).open("wb") as stream:
            stream.write((checkpoint.folder / shard.file).read_bytes())


def test_a_resume_fetches_each_byte_once(run, s3, tmp_path):
    job, checkpoint = run[0], in_shards(run[1], 3, tmp_path / "shards")
    upload(checkpoint, s3, "once")
    RunFolder(tmp_path).write_record({})
    with counting(s3.port) as (port, counts):
        checkpoint = replace(checkpoint, folder=locate(s3.uri("once", port)))
        bare.run(replace(job, folder=RunFolder(tmp_path), resume_from=checkpoint))
    assert largest_gap(saved_weights(tmp_path / "model"), saved_weights(job.folder.model)) == 0
    assert counts["requests"] <= 2 * 3
    assert counts["bytes"] == pytest.approx(sum(s.bytes for s in checkpoint.shards), rel=0.01)


def test_tensors_that_cross_blocks_are_read_whole_and_in_any_order(run):
    (shard,) = run[1].shards
    file = TensorFile(run[1].folder / shard.file, block_bytes=4099)
    for name, tensor in load_file(run[1].folder / shard.file).items():
        assert torch.equal(file.read(name), tensor)
    assert file.sha256() == shard.sha256


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data.replace(b"weight/shared", b"weight/sheret"),
        lambda data: data.replace(b'"shape":[', b'"shape":[99999', 1),
        lambda data: data.replace(b"{", b"[", 1),
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:20_000] + b"\xff" * (len(data) - 20_000),
        lambda data: data[:20_000],
    ],
    ids=["length", "name", "shape", "syntax", "moment", "not finite", "cut"],
)
def test_no_damaged_shard_is_restored_or_saved_as_a_model(run, tmp_path, damage):
    job, checkpoint = run[0], in_shards(run[1], 2, tmp_path / "shards")
    file = checkpoint.folder / checkpoint.shards[1].file
    names = list(load_file(file))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(Damaged, match=file.name):
        reader = CheckpointReader(checkpoint)
        for name in names:
            reader.read(name)
        reader.verify()
    with pytest.raises(Damaged), weights_in(checkpoint) as read:
        save_model(job.task, job.task.model, read, RunFolder(tmp_path), 1)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("has_model", [False, True])
def test_damage_that_workers_find_sends_the_run_back(run, tmp_path, has_model):
    class Recorder(list):
        __call__, begin = list.append, staticmethod(lambda job: job)

    for step in (1, 2):
        folder = tmp_path / f"checkpoints/step-00000000{step}"
        (newest := replace(in_shards(run[1], 1, folder), step=step)).commit(keep=2)
    if has_model:
        (tmp_path / "model").symlink_to(run[0].folder.model)
    job, warnings = replace(run[0], folder=RunFolder(tmp_path), resume_from=newest), []
    supervisor = TrainingSupervisor(job, Recorder(), SimpleNamespace(warn=warnings.append))
    supervisor(FoundDamage())
    assert supervisor.next_job(None).steps_done == 1
    assert "step-000000002 is damaged" in warnings[0]
    if has_model:
        with pytest.raises(UserError, match="no whole checkpoint"):
            supervisor(FoundDamage())
    else:
        supervisor(FoundDamage())
        assert supervisor.next_job(None).resume_from is None


def test_a_file_written_in_turn_is_the_safetensors_librarys(tmp_path):
    tensors = {"matrix": torch.randn(5, 3).T, "none": torch.zeros(0), "é": torch.randn(7)}
    with (tmp_path / "file").open("wb") as file:
        size, digest = write_tensors(
            file, {k: v.shape for k, v in tensors.items()}, tensors.values()
        )
    assert Shard.of(tmp_path / "file") == Shard("file", size, digest)
    torch.testing.assert_close(load_file(tmp_path / "file"), tensors, rtol=0, atol=0)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "theirs")
    for name, tensor in tensors.items():
        assert torch.equal(TensorFile(tmp_path / "theirs").read(name), tensor.flatten())
