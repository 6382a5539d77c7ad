import json

import pytest

from whisper_ray.checkpoints.manifest import (
    Checkpoint,
    Shard,
    claim_checkpoint,
    latest_checkpoint,
    shard_name,
)
from whisper_ray.errors import UserError
from whisper_ray.storage.run_folder import checkpoint_folder

SHARD = shard_name(0, 1)


def write(root, step, commit=True, keep=2):
    folder = checkpoint_folder(root, step)
    claim_checkpoint(folder, ranks=1)
    (folder / SHARD).write_bytes(b"weights")
    checkpoint = Checkpoint(folder, step, {"optimizer_steps": step}, [Shard.of(folder / SHARD)])
    if commit:
        checkpoint.commit(keep)
    return checkpoint


def test_only_the_latest_are_kept_and_a_save_in_progress_is_left_alone(tmp_path):
    write(tmp_path, 1)
    write(tmp_path, 9)
    write(tmp_path, 11, commit=False)
    newest = write(tmp_path, 10)
    assert sorted(int(folder.name[5:]) for folder in tmp_path.iterdir()) == [9, 10, 11]
    assert latest_checkpoint(tmp_path, pytest.fail) == newest


@pytest.mark.parametrize(
    ("file", "content"), [(SHARD, b"weigh"), (SHARD, b"Weights"), ("manifest.json", b"{")]
)
def test_a_damaged_checkpoint_is_passed_over_aloud(tmp_path, file, content):
    good, damaged, warnings = write(tmp_path, 1), write(tmp_path, 2), []
    (damaged.folder / file).write_bytes(content)
    assert latest_checkpoint(tmp_path, warnings.append) == good
    assert str(damaged.folder) in warnings[0]


def test_a_newer_format_is_refused_and_not_trained_over(tmp_path):
    (write(tmp_path, 1).folder / "manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        latest_checkpoint(tmp_path, pytest.fail)
