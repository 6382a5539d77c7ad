"""Exports a Hugging Face folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from safetensors.torch import save_file

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.errors import RunError, UserError
from whisper_ray.exporting.probe import Probe
from whisper_ray.storage import read_json, write_json
from whisper_ray.tasks.base import Task

LIBRARY = "transformers"


def require(task: Task, quantization: str) -> None:
    if quantization.startswith("int8"):
        raise UserError(f"export.quantization={quantization} needs export.format=ctranslate2.")


def write(task: Task, source: Path, folder: Path, quantization: str) -> None:
    network = task.network()
    network.save_without_weights(model := network.load(source), folder)
    dtype = getattr(torch, quantization)
    weights = {name: p.detach().to(dtype).contiguous() for name, p in model.named_parameters()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "model.safetensors").chmod((folder / "config.json").stat().st_mode)  # it is private
    write_json(folder / "config.json", read_json(folder / "config.json") | {"dtype": quantization})
    for name, weight in network.load(folder).named_parameters():
        if name not in weights or not torch.equal(weight, weights[name]):
            raise RunError(f"{name} changed on its way through {folder}. Check the disk.")


def outputs(probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
    """As its user would load it, with the folder's own feature extractor."""
    hf.AutoTokenizer.from_pretrained(folder)
    if not probe.reads_audio:
        return {...: probe.log_probabilities(hf.AutoModelForSeq2SeqLM.from_pretrained(folder))}
    extractor = hf.AutoFeatureExtractor.from_pretrained(folder)
    features = extractor(probe.sound, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    return {...: probe.log_probabilities(model, features)}


def usage(task: Task) -> str:
    if not task.reads_audio:
        return 'import whisper_ray\n\nwhisper_ray.predict(model=FOLDER, data={"input": "in.txt"})'
    return (
        "from transformers import pipeline\n\n"
        'transcribe = pipeline("automatic-speech-recognition", FOLDER)\n'
        'print(transcribe("talk.wav", return_timestamps=True)["text"])'
    )
