"""Writes `model/`, a plain Hugging Face folder, without ever holding the whole model."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from whisper_ray.checkpoints.tensor_file import Read, write_tensors
from whisper_ray.errors import RunError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import write_whole
from whisper_ray.storage.run_folder import RunFolder, owned
from whisper_ray.tasks.adapters import adapt, blended, merged_weight
from whisper_ray.tasks.base import Network, Task

TASK_FILES = ("generation_config.json", "whisper_ray.json")  # its language, prefix or document ids


def save_model(task: Task, base: ModelFiles, read: Read, run: RunFolder, updates: int) -> None:
    """The base model, with the trained weights that `read` gives. They are asked for in order."""
    model = (network := task.network()).load(base.folder_with_weights())
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    adapted = adapt(model, spec := task.trainable(task.spec))
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    task.mark_as_tuned(model, updates)

    def tuned(name: str) -> Tensor:
        return blended(name, trained[name], read(name), spec.blend)

    if adapted:
        for name, parameter in trained.items():
            parameter.detach().copy_(tuned(name).view_as(parameter))
        with owned(run.adapter).replacing() as folder:
            adapted.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # an empty form
            _add_task_files(network, model, folder)
    checksums: dict[str, int] = {}

    def weights() -> Iterator[Tensor]:
        for name in shapes:
            weight = tuned(name) if name in trained else merged_weight(model, name)
            if not weight.isfinite().all():
                raise RunError(
                    f"Training diverged: {name} is not finite, so no model was saved.\n"
                    "Lower train.learning_rate, and start again with overwrite=true."
                )
            checksums[name] = _checksum(weight)
            yield weight

    with owned(run.model).replacing() as folder:
        network.save_without_weights(model, folder)
        write_whole(folder / "model.safetensors", lambda f: write_tensors(f, shapes, weights()))
        for name, weight in network.load(folder).named_parameters():
            if _checksum(weight) != checksums.get(name):
                raise RunError(f"{name} changed on its way through {folder}. Check the disk.")


def _add_task_files(network: Network, model: Any, adapter: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
        network.save_without_weights(model, Path(scratch))
        for file in (Path(scratch, name) for name in TASK_FILES):
            if file.exists():
                shutil.copyfile(file, adapter / file.name)


def _checksum(weight: Tensor) -> int:
    return zlib.crc32(weight.detach().cpu().contiguous().numpy().data)
