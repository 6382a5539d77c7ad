"""Opens and describes Hugging Face folders without holding their weights in memory."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open

from whisper_ray.errors import UserError
from whisper_ray.hub.names import WEIGHTS, files_in
from whisper_ray.storage import read_json, write_json

_HALF = {"F16": torch.float16, "BF16": torch.bfloat16}
_LAYER = re.compile(r"(?:en|de)coder\.(?:layers|block)\.\d+\.")


def load_pretrained(model_class: Any, folder: Path, **options: Any) -> transformers.PreTrainedModel:
    """In the files' own precision, so that each weight stays a view of a mapped file."""
    transformers.logging.disable_progress_bar()
    try:
        model, found = model_class.from_pretrained(
            folder,
            dtype=_stored_dtype(folder),
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # they are refused below, by name
            use_kernels=False,  # or on a GPU it fetches code from the Hub, and swaps layers for it
            **options,
        )
    except (SafetensorError, pickle.UnpicklingError, EOFError) as error:
        raise UserError(
            f"The weights in {folder} are damaged ({error}). Copy them again."
        ) from None
    if missing := sorted(found["missing_keys"]):
        raise UserError(
            f"{folder} has no weights for {missing[0]} ({len(missing)} tensors in all), which "
            "would start at random. Give a folder that holds the whole model."
        )
    layers = set(_LAYER.findall(" ".join(model.state_dict())))
    unused = set(_LAYER.findall(" ".join(found["unexpected_keys"]))) - layers
    if wrong := sorted(name for name, *_ in found["mismatched_keys"]) or sorted(unused):
        raise UserError(
            f"The weights in {folder} are not those that its config.json describes, as at "
            f"{wrong[0].rstrip('.')}. Copy both from one model."
        )
    return model


def _stored_dtype(folder: Path) -> torch.dtype:
    """From the tensors, because a config that says otherwise would have them rounded."""
    names: set[str] = set()
    for path in files_in(folder, WEIGHTS[0]):
        with safe_open(path, "pt") as file:
            names |= {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    return _HALF.get("".join(names), torch.float32)


def save_without_weights(model: transformers.PreTrainedModel, folder: Path, **changes: Any) -> None:
    model.save_pretrained(folder, state_dict={})
    config = read_json(folder / "config.json")
    write_json(folder / "config.json", config | {"dtype": "float32"} | changes)
