"""Synthesize the recordings with which a run measures the skills that it has kept.

It needs `pico2wave` and `sox` on the PATH. In Debian they are libttspico-utils and sox.
"""

import csv
import subprocess
import tempfile
from pathlib import Path

import soundfile

CORPUS = Path(__file__).resolve().parents[1] / "whisper_ray/tasks/speech/skills/probe_corpus"
VOICES = {"en": "en-GB", "de": "de-DE", "es": "es-ES", "fr": "fr-FR", "it": "it-IT"}
COMPRESSION_LEVEL = 0.93  # about 24 kbit/s
TUNE = ("E3", "G3", "B3", "E4", "D4", "A3", "C4", "G3") * 2
SOUNDS = {
    "guitar": " : ".join(f"synth 0.4 pluck {note} gain -8" for note in TUNE),
    "telephone": "synth 1.5 sine 440 synth 1.5 sine mix 480 pad 0 1.5 repeat 1 gain -14",
    "surf": "synth 7 pinknoise tremolo 0.3 85 reverb 60 gain -8",
    "room": "synth 5 brownnoise synth 5 triangle mix 50 gain -48",
}


def compress(wav: Path, to: Path) -> None:
    to.parent.mkdir(exist_ok=True)
    sound, rate = soundfile.read(wav)
    soundfile.write(to, sound, rate, "OPUS", format="OGG", compression_level=COMPRESSION_LEVEL)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, (CORPUS / "speech.tsv").open() as table:
        wav = Path(scratch, "made.wav")
        for row in csv.DictReader(table, delimiter="\t"):
            voice = VOICES[row["language"]]
            subprocess.run(["pico2wave", "-l", voice, "-w", wav, row["text"]], check=True)
            compress(wav, CORPUS / row["path"])
        for name, effects in SOUNDS.items():
            subprocess.run(["sox", "-R", "-n", "-r", "16000", wav, *effects.split()], check=True)
            compress(wav, CORPUS / "sounds" / f"{name}.opus")


if __name__ == "__main__":
    main()
