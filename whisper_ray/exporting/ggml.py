"""Exports for whisper.cpp."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from transformers import AutoTokenizer, WhisperFeatureExtractor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.errors import RunError, UserError
from whisper_ray.exporting import require_among
from whisper_ray.exporting.ggml_file import BLOCK, KINDS, write_ggml
from whisper_ray.exporting.openai_layout import dimensions, renamed_weights, require_stock
from whisper_ray.exporting.probe import Probe
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.speech.decoding.attention import alignment_heads

LIBRARY, FILE, QUANTIZATION, USAGE_IN = "whisper.cpp", "ggml-model.bin", "float16", "sh"
TOLERANCE = 0.25  # the program has its own log-mel, and rounds its activations

_PROGRAM, _PATIENCE_S = "whisper-cli", 600
_SHORT_CONTEXT, _SHORT_SECONDS = 512, 10  # positions, and the longest clip that they hold
# The file has no place for alignment heads. whisper.cpp knows those of the published models, by
# name; each is told here by the decoder's layers, its heads and the size of the vocabulary.
_PRESETS = {
    (4, 6, 51864): "tiny.en",
    (4, 6, 51865): "tiny",
    (6, 8, 51864): "base.en",
    (6, 8, 51865): "base",
    (12, 12, 51864): "small.en",
    (12, 12, 51865): "small",
    (24, 16, 51864): "medium.en",
    (24, 16, 51865): "medium",
    (32, 20, 51866): "large.v3",
    (4, 20, 51866): "large.v3.turbo",
}
_LARGE = {(9, 19): "large.v1", (10, 12): "large.v2"}  # of one shape, and told by their first head


def require(task: Task, quantization: str) -> None:
    require_stock(task, LIBRARY)
    require_among(quantization, KINDS, "ggml")
    if quantization != QUANTIZATION and task.model.read_json("config.json")["d_model"] % BLOCK:
        raise UserError(f"This model's width is no multiple of {BLOCK}. Unset export.quantization.")


def write(task: Task, source: Path, folder: Path, quantization: str) -> None:
    model = task.network().load(source)
    filters = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins).mel_filters.T
    tokenizer, byte_of = AutoTokenizer.from_pretrained(source), _bytes_by_character()
    pieces = tokenizer.convert_ids_to_tokens(
        range(tokenizer.convert_tokens_to_ids("<|endoftext|>"))
    )
    tokens = [bytes(map(byte_of.__getitem__, piece)) for piece in pieces]
    write_ggml(
        folder / FILE, dimensions(model), filters, tokens, renamed_weights(model), quantization
    )


def outputs(probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
    """The program tells only the probability of each token that it writes."""
    if not (program := shutil.which(_PROGRAM)):
        return {}
    with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
        soundfile.write(sound := Path(scratch, "probe.wav"), probe.sound, SAMPLE_RATE)
        greedy = [
            "-bs",
            "1",
            "-bo",
            "1",
            "-nf",
            "-nt",
            "-nth",
            "1",
            "-l",
            "en",
            "-ng",
            "-nfa",
            "-ojf",
        ]
        threads = ["-t", str(min(4, len(os.sched_getaffinity(0))))]
        command = [program, "-m", str(folder / FILE), "-f", str(sound), *greedy, *threads]
        try:
            ran = subprocess.run(command, capture_output=True, timeout=_PATIENCE_S, check=False)
        except subprocess.TimeoutExpired:  # a build without vector instructions is very slow
            return {}
        if b"unknown argument" in ran.stderr:  # an old release
            return {}
        if ran.returncode or not (file := Path(f"{sound}.json")).is_file():
            said = ran.stderr.decode(errors="replace").strip()[-400:]
            raise RunError(f"{program} could not run the export, so it was not kept.\n{said}")
        heard = json.loads(file.read_bytes().decode(errors="replace"), strict=False)
    tokens = [token for segment in heard["transcription"][:1] for token in segment["tokens"]]
    return probe.follow([token["id"] for token in tokens], [token["p"] for token in tokens])


def usage(task: Task) -> str:
    told = task.prompt_settings()
    command = f"{_PROGRAM} -m {FILE} -l {told.get('language', 'auto')}" + " -tr" * ("task" in told)
    lines = [
        "# The file holds no language, and without -l the program assumes English.",
        f"{command} -f talk.wav",
    ]
    if preset := _preset(task.network().load(task.model.folder_with_weights())):
        lines += ["# With each token's time:", f"{command} -dtw {preset} -nfa -ojf -f talk.wav"]
    else:
        lines.append(
            "# The program does not know this model's alignment heads, so -dtw cannot be used."
        )
    if task.spec.speech.crop not in (False, "auto"):
        lines += [
            f"# It was tuned on short windows too. Faster, for clips of up to {_SHORT_SECONDS} s:",
            f"{command} -ac {_SHORT_CONTEXT} -nt -f clip.wav",
        ]
    return "\n".join(lines)


def _preset(model: Any) -> str | None:
    config = model.config
    shape = (config.decoder_layers, config.decoder_attention_heads, config.vocab_size)
    if shape == (32, 20, 51865):
        return _LARGE.get(alignment_heads(model)[0])
    return _PRESETS.get(shape)


def _bytes_by_character() -> dict[str, int]:
    return {character: byte for byte, character in bytes_to_unicode().items()}
