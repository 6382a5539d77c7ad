"""Passes of several windows, and their gradients by the stock model, one window at a time."""

import copy

import numpy as np
import torch

from tests.support import tensors
from tests.support.reference import stock_loss
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned

CEILINGS = (-1.0, 1.0)


def real_windows(settings, folder):
    """The task, and windows that are whole, cropped, prompted and without speech."""
    job = resolve_unplanned(load_config(settings, {"output": folder, "skills.no_speech": 0.5}))
    examples = job.training.index.examples(range(20))
    windows = job.task.arrange(examples, np.random.RandomState(1))
    assert {(w.has_speech, bool(w.prompt)) for w in windows} >= {(1, 1), (1, 0), (0, 0)}
    assert min(w.source_length for w in windows) < max(w.source_length for w in windows) == 1500
    return job.task, windows


def sharpened(model):
    """With the usual small weights, attention is so even that a wrong mask would hardly show."""
    for name, weight in model.named_parameters():
        weight.data = weight.data * (12 if "_proj.weight" in name or "conv" in name else 1)
    return model


def flat_gradient(model):
    found = torch.cat([p.grad.flatten().float() for p in model.parameters() if p.requires_grad])
    return found.cpu()


def stock_gradient(model, task, windows):
    model = copy.deepcopy(model).eval()
    loss = sum(stock_loss(model, tensors(task.encode([window])), CEILINGS) for window in windows)
    loss.backward()
    return loss.item(), flat_gradient(model)


def our_gradient(model, batch, device="cpu", dtype=torch.float32):
    from whisper_ray.tasks.speech.objective import WhisperObjective

    objective = WhisperObjective(copy.deepcopy(model).to(device, dtype), CEILINGS).eval()
    loss = objective(**{name: tensor.to(device) for name, tensor in tensors(batch).items()})
    loss.backward()
    return loss.item(), flat_gradient(objective)


def relative_gap(found, expected):
    return float((found - expected).norm() / expected.norm())
