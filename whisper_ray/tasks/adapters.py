"""Decides which weights train: all of them, some, or LoRA adapters, and how far."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from whisper_ray.tasks.specs import TrainableSpec

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

_ATTENTION = "q_proj|k_proj|v_proj|out_proj|q|k|v|o"
_FEED_FORWARD = "fc1|fc2|wi|wi_0|wi_1|wo"
_PINNED = re.compile(r"(\w[\w./-]*)@([0-9a-f]{40})")  # a Hub id and a commit


def lora_learning_rate(width: int) -> float:
    """Adapters start at zero, and want about ten times a full fine-tune's rate."""
    return float(f"{1e-3 * (512 / max(width, 512)) ** 0.5:.2g}")


def adapt(model: PreTrainedModel, spec: TrainableSpec) -> Any:
    """Changes the model in place. With LoRA, returns PEFT's view of it."""
    if spec.freeze_encoder:
        model.get_encoder().requires_grad_(False)
    if spec.freeze_embedding:
        model.get_input_embeddings().requires_grad_(False)
    if spec.freeze_head and (head := model.lm_head).weight is not model.shared.weight:
        head.requires_grad_(False)
    if spec.frozen_share:
        encoder = model.get_encoder()
        if count := spec.frozen_layers(len(encoder.layers)):
            for module in (encoder.conv1, encoder.conv2, *encoder.layers[:count]):
                module.requires_grad_(False)
    for name, weight in model.named_parameters() if spec.projects else ():
        if weight.ndim != 2 or "embed_positions" in name:  # these move every input alike
            weight.requires_grad_(False)
    lora = spec.lora
    if not lora.rank:
        return None
    import peft
    import torch

    side = r"(.*\.)?decoder\." if spec.freeze_encoder else ""
    layers = _ATTENTION if lora.targets == "attention" else f"{_ATTENTION}|{_FEED_FORWARD}"
    settings = peft.LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha or 2 * lora.rank, target_modules=rf"{side}.*\.({layers})"
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(spec.seed)
        adapted = peft.get_peft_model(model, settings)
    settings.base_model_name_or_path = spec.base  # not this machine's copy of it
    if pinned := _PINNED.fullmatch(spec.base):
        settings.base_model_name_or_path, settings.revision = pinned.groups()
    return adapted


def blended(name: str, start: Tensor, trained: Tensor, blend: float) -> Tensor:
    """A trained weight as a model gets it, part of the way back to where it started."""
    return _between(start, trained, _share_kept(name, blend))


def unblended(name: str, start: Tensor, saved: Tensor, blend: float) -> Tensor:
    return _between(start, saved, 1 / _share_kept(name, blend))


def _share_kept(name: str, blend: float) -> float:
    is_whole = "lora_A" in name or "embed_tokens" in name  # B scales the pair; a token may be new
    return 1 if is_whole else blend


def _between(start: Tensor, end: Tensor, share: float) -> Tensor:
    return end if share == 1 else start.detach().to(end).view_as(end).lerp(end, share)


def merged_weight(model: PreTrainedModel, name: str) -> Tensor:
    """In fp32, with its adapter added. `name` is the one that it had before `adapt`."""
    owner, _, kind = name.rpartition(".")
    module = model.get_submodule(owner)
    weight: Tensor = getattr(module, kind).detach().float()
    if kind == "weight" and hasattr(module, "get_delta_weight"):
        return weight + module.get_delta_weight("default").detach()
    return weight
