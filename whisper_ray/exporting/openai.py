"""Exports a `.pt` file for openai-whisper."""

import base64
import gzip
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whisper_ray.exporting import require_among
from whisper_ray.exporting.openai_layout import dimensions, renamed_weights, require_stock
from whisper_ray.exporting.probe import Probe
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.speech.decoding.attention import alignment_heads

LIBRARY, FILE = "openai-whisper", "model.pt"


def require(task: Task, quantization: str) -> None:
    require_stock(task, LIBRARY)
    require_among(quantization, ("float32", "float16"), "openai")


def write(task: Task, source: Path, folder: Path, quantization: str) -> None:
    model, dtype = task.network().load(source), getattr(torch, quantization)
    weights = {name: weight.to(dtype).clone() for name, weight in renamed_weights(model).items()}
    contents = {"dims": dimensions(model), "model_state_dict": weights}
    torch.save(contents | {"alignment_heads": _packed_heads(model)}, folder / FILE)


def outputs(probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
    if not find_spec("tiktoken") or not find_spec("whisper"):  # another package has that name too
        return {}
    import whisper

    model = whisper.load_model(str(folder / FILE), device="cpu")
    features = whisper.log_mel_spectrogram(whisper.pad_or_trim(probe.sound), model.dims.n_mels)
    with torch.no_grad():
        logits = model(features[None], probe.inputs["decoder_input_ids"])
    return {...: logits[0].log_softmax(-1).numpy()}


def usage(task: Task) -> str:
    """The runtime reads neither the language nor the heads from a file, so they are given here."""
    heads = _packed_heads(task.network().load(task.model.folder_with_weights()))
    told = "".join(f", {key}={value!r}" for key, value in task.prompt_settings().items())
    return (
        "import whisper\n\n"
        f'model = whisper.load_model(f"{{FOLDER}}/{FILE}")\n'
        f"model.set_alignment_heads({heads.encode()!r})  # for word times\n"
        f'print(model.transcribe("talk.wav"{told})["text"])'
    )


def _packed_heads(model: Any) -> str:
    """As `set_alignment_heads` takes them."""
    mask = np.zeros((model.config.decoder_layers, model.config.decoder_attention_heads), bool)
    mask[tuple(np.transpose(alignment_heads(model)))] = True
    return base64.b85encode(gzip.compress(mask.tobytes(), mtime=0)).decode()
