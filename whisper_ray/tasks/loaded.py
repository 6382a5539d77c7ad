"""A task's model in this process's memory, for inputs that come from no corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from whisper_ray.tasks.base import Batch, Task
from whisper_ray.tasks.few_rows import favour_few_rows

INPUTS_AT_ONCE = 16


def load_model(task: Task, on_gpu: bool, dtype: torch.dtype = torch.float32) -> Any:
    model = task.network().load(task.model.folder_with_weights())
    favour_few_rows(model.to("cuda" if on_gpu else "cpu", dtype))
    return model.eval()


def batches_of(task: Task, inputs: Sequence[Any], device: torch.device) -> Iterator[Batch]:
    """Their `lines` are places in `inputs`."""
    for batch in task.encode_inputs(inputs):
        tensors = {name: torch.from_numpy(array).to(device) for name, array in batch.inputs.items()}
        yield replace(batch, inputs=tensors)
