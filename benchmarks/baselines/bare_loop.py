"""The speed limit: our updates in a plain PyTorch loop, on tensors that are already on the device.

It takes `whisper-ray train`'s settings. No Ray, no DeepSpeed and no decoding is timed.
"""

import json
import sys

import torch

from benchmarks.harness.clock import Clock
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.training.allocator import reuse_freed_memory


def train(words: list[str]) -> list[float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    job = resolve_unplanned(load_config(*words, {"device": device}))
    reuse_freed_memory()
    network = job.network
    model = network.load(job.task.model.folder_with_weights())
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, torch.float32, copy=True)
    objective = network.objective(model).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    adam = torch.optim.AdamW(trained, job.optimizer.peak_rate, fused=True)
    updates = [
        [
            {name: torch.from_numpy(array).to(device) for name, array in batch.inputs.items()}
            for batch in job.training.make(step, 0, 1).passes
        ]
        for step in job.steps_left
    ]

    is_bf16, clock = job.layout.precision == "bf16", Clock(job.folder.metrics)
    for passes in updates:
        tokens = sum(len(inputs["labels"]) for inputs in passes)
        for inputs in passes:
            with torch.autocast(device, torch.bfloat16, enabled=is_bf16):
                loss = objective(**inputs) / tokens
            loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, job.optimizer.max_grad_norm)
        adam.step()
        adam.zero_grad()
        clock.tick()
    return clock.seconds


if __name__ == "__main__":
    print(json.dumps({"step_seconds": train(sys.argv[1:])}))
