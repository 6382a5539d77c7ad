"""`predict` on clips joined with long gaps, beside the lone clips and faster-whisper.

python -m benchmarks.quality.gaps TABLE SOUNDS MODEL [MINUTES]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from faster_whisper import WhisperModel
from rapidfuzz.distance import Levenshtein

import whisper_ray
from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from benchmarks.harness.recordings import join_with_gaps
from benchmarks.quality.skills import QUIET_CLIPS, QUIET_GAIN, pieces_of
from tests.support import write_rows
from whisper_ray import audio
from whisper_ray.metrics.normalisers import as_spoken
from whisper_ray.training.allocator import reuse_freed_memory

COLUMNS = ["", "CER", "cues", "in a gap", "begin within 0.5 s", "seconds"]


def cer_of(clips: list[dict[str, Any]], texts: list[str]) -> str:
    pair = as_spoken(" ".join(c["target"] for c in clips), " ".join(texts), clips[0]["language"])
    return f"{100 * Levenshtein.distance(*pair) / len(pair[0]):.1f}"


def scores(clips: list[dict[str, Any]], cues: list[tuple[float, float, str]]) -> list[str]:
    """A clip's first cue is held to its onset. A later one must only begin inside it."""
    strays, timely, seen = 0, 0, set()
    for start, end, _ in cues:
        overlaps = [min(end, clip["span"][1]) - max(start, clip["span"][0]) for clip in clips]
        at = overlaps.index(max(overlaps))
        onset, is_stray = clips[at]["onset"], overlaps[at] <= 0
        strays += is_stray
        timely += not is_stray and (start > onset if at in seen else abs(start - onset) <= 0.5)
        seen |= set() if is_stray else {at}
    texts = [text for *_, text in cues]
    return [cer_of(clips, texts), str(len(cues)), str(strays), f"{timely / len(cues):.0%}"]


def given_words(settings: dict[str, str], sounds: list[np.ndarray], scratch: Path) -> str:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for number, sound in enumerate(sounds):
        soundfile.write(folder / f"{number}.wav", sound, audio.SAMPLE_RATE, "FLOAT")
    rows = whisper_ray.predict(settings, {"data.input": folder})["predictions"]
    return f"{sum(bool(row['text']) for row in rows)} of {len(rows)}"


def main(table: str, sounds: str, model: str, minutes: str = "10") -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        file, rows = Path(scratch, "talk.flac"), []
        clips = join_with_gaps(clips_of(Path(table)), Path(sounds), float(minutes), file)
        settings = {"model": model, "data.language": (language := clips[0]["language"])}

        lone = write_rows(Path(scratch, "lone.jsonl"), [{"audio": c["audio"]} for c in clips])
        found = whisper_ray.predict(settings, {"data.input": lone})["predictions"]
        rows.append(["the lone clips", cer_of(clips, [row["text"] for row in found]), *[""] * 4])

        started = time.monotonic()
        (row,) = whisper_ray.predict(settings, {"data.input": file})["predictions"]
        cues = [(cue["start"], cue["end"], cue["text"]) for cue in row["segments"]]
        rows.append(["`predict`", *scores(clips, cues), f"{time.monotonic() - started:.0f}"])

        to = whisper_ray.export(
            model=model, export={"to": f"{scratch}/ct2", "format": "ctranslate2"}
        )
        started = time.monotonic()
        runtime = WhisperModel(to["path"], device="cpu", cpu_threads=torch.get_num_threads())
        heard, _ = runtime.transcribe(audio.load(str(file)), language, vad_filter=True)
        cues = [(cue.start, cue.end, cue.text) for cue in heard]
        rows.append(["faster-whisper", *scores(clips, cues), f"{time.monotonic() - started:.0f}"])

        quiet = [QUIET_GAIN * audio.load(c["audio"]) for c in clips[:QUIET_CLIPS]]
        of_sounds, of_quiet = (
            given_words(settings, each, Path(scratch)) for each in (pieces_of(Path(sounds)), quiet)
        )
    print_table(COLUMNS, rows)
    of_lone = f"{sum(bool(row['text']) for row in found)} of {len(found)}"
    print(
        f"\n`predict` writes words for {of_sounds} sounds, for {of_lone} lone clips, "
        f"and for {of_quiet} at a fiftieth of their level."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
