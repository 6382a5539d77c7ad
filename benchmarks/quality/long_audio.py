"""Transcribes one long recording with `transformers.pipeline`, and scores it against subtitles.

python -m benchmarks.quality.long_audio RECORDING SRT LANGUAGE MODEL [MODEL ...]
"""

import re
import sys
from pathlib import Path

import transformers

from benchmarks.harness.measure import print_table
from benchmarks.harness.scores import basic_scores
from whisper_ray import audio


def main(recording: str, subtitles: str, language: str, *models: str) -> None:
    cues = re.sub(r"^\d+\n.*-->.*$", "", Path(subtitles).read_text("utf-8-sig"), flags=re.M)
    sound = audio.load(recording)

    def row(model: str) -> list[str]:
        pipe = transformers.pipeline("automatic-speech-recognition", model)
        options = {"language": language, "num_beams": 1}
        heard = pipe(sound, return_timestamps=True, generate_kwargs=options)
        scores = basic_scores([cues], [heard["text"]])
        end = f"{heard['chunks'][-1]['timestamp'][1]} of {len(sound) / audio.SAMPLE_RATE:.1f} s"
        rates = (f"{100 * scores[name]:.1f}" for name in ("wer", "cer"))
        return [model, *rates, str(len(heard["chunks"])), end]

    print_table(["model", "WER", "CER", "segments", "last timestamp"], map(row, models))


if __name__ == "__main__":
    main(*sys.argv[1:])
