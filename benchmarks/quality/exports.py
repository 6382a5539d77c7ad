"""A model's score under `evaluate`, and its exports' under the real faster-whisper.

python -m benchmarks.quality.exports RUN CORPUS LANGUAGE
"""

import sys
import tempfile
from pathlib import Path

from faster_whisper import WhisperModel

import whisper_ray
from benchmarks.harness.measure import print_table
from benchmarks.harness.scores import BASIC, basic_scores
from tests.support import speech_index


def score_export(run: str, clips: list[dict], language: str, quantization: str) -> list[str]:
    """Greedily and without timestamps, as `evaluate` decodes."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"to": f"{folder}/model", "format": "ctranslate2", "quantization": quantization}
        exported = whisper_ray.export(model=run, export=settings)
        model = WhisperModel(exported["path"], compute_type=quantization)
        options = {"beam_size": 1, "temperature": 0, "without_timestamps": True}
        texts = [
            "".join(part.text for part in model.transcribe(clip["audio"], language, **options)[0])
            for clip in clips
        ]
    cer = basic_scores([clip["target"] for clip in clips], texts)["cer"]
    return [f"faster-whisper, {quantization}", f"{cer:.2%}", f"{exported['bytes'] / 2**20:.0f}"]


if __name__ == "__main__":
    run, corpus, language = sys.argv[1:]
    data = {"eval": corpus, "language": language, "drop_overlap": []}  # the exports get every row
    ours = whisper_ray.evaluate(BASIC, model=run, data=data)
    clips = speech_index(Path(corpus).absolute()).table.to_pylist()
    exports = [score_export(run, clips, language, kind) for kind in ("float32", "int8")]
    print_table(["", "CER", "MiB"], [["`evaluate`", f"{ours['metrics']['cer']:.2%}", ""], *exports])
