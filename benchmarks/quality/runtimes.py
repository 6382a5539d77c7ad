"""A tuned Whisper in whisper.cpp and in openai-whisper, beside `evaluate`.

python -m benchmarks.quality.runtimes TABLE MODEL

Each clip's errors are held to its length. Times include loading the model, but not the export.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import whisper
from rapidfuzz.distance import Levenshtein

import whisper_ray
from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from whisper_ray import audio
from whisper_ray.metrics.normalisers import as_spoken
from whisper_ray.storage import read_json_lines
from whisper_ray.training.allocator import reuse_freed_memory

GREEDY = ("-bs", "1", "-bo", "1", "-nf")


def held_cer(clips: list[dict[str, Any]], texts: list[str]) -> float:
    pairs = [as_spoken(c["target"], t, c["language"]) for c, t in zip(clips, texts, strict=True)]
    errors = sum(min(Levenshtein.distance(truth, text), len(truth)) for truth, text in pairs)
    return 100 * errors / sum(len(truth) for truth, _ in pairs)


def whisper_cpp(model: str, files: list[Path], language: str, *options: str) -> list[str]:
    threads = os.environ.get("OMP_NUM_THREADS") or str(len(os.sched_getaffinity(0)))
    command = ["whisper-cli", "-m", model, "-l", language, "-t", threads, "-nt", "-np", "-otxt"]
    subprocess.run([*command, *options, *map(str, files)], check=True, capture_output=True)
    return [Path(f"{file}.txt").read_text(errors="replace") for file in files]


def openai_whisper(file: str, files: list[Path], language: str) -> list[str]:
    model = whisper.load_model(file, device="cpu")
    options = {"language": language, "temperature": 0, "without_timestamps": True, "fp16": False}
    return [str(model.transcribe(audio.load(str(file)), **options)["text"]) for file in files]


def main(table: str, model: str) -> None:
    reuse_freed_memory()
    language = (clips := clips_of(Path(table)))[0]["language"]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.wav") for number in range(len(clips))]
        for clip, file in zip(clips, files, strict=True):
            soundfile.write(file, audio.load(clip["audio"]).clip(-1, 1), audio.SAMPLE_RATE)

        def exported(kind: str, quantization: str) -> str:
            settings = {"format": kind, "quantization": quantization}
            to = Path(scratch, f"{kind}-{quantization}")
            return whisper_ray.export(model=model, output=to, export=settings).path

        def evaluate() -> list[str]:
            scores = whisper_ray.evaluate(model=model, data={"eval": table}, output=f"{scratch}/e")
            return [row["prediction"] for row in read_json_lines(Path(scores["predictions_file"]))]

        ggml = {kind: exported("ggml", kind) for kind in ("float16", "q8_0", "q5_0")}
        cpp = {
            kind: partial(whisper_cpp, file, files, language, *GREEDY)
            for kind, file in ggml.items()
        }
        ways: dict[str, Callable[[], list[str]]] = {
            "`evaluate`": evaluate,
            "openai-whisper": partial(openai_whisper, exported("openai", "auto"), files, language),
            **{f"whisper.cpp, {kind}": way for kind, way in cpp.items()},
            "whisper.cpp, float16, `-ac 512`": partial(cpp["float16"], "-ac", "512"),
        }
        rows = []
        for name, way in ways.items():
            started, texts = time.monotonic(), way()
            rows.append(
                [name, f"{held_cer(clips, texts):.1f}", f"{time.monotonic() - started:.0f}"]
            )
    print_table(["greedy decoding, by", "CER", "seconds"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
