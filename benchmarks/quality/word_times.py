"""How near each clip's first and last words are to the edges of its speech, in joined clips.

python -m benchmarks.quality.word_times TABLE SOUNDS MODEL...
"""

import sys
import tempfile
from pathlib import Path

import whisper_ray
from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from benchmarks.harness.recordings import join_clips
from whisper_ray.training.allocator import reuse_freed_memory

_NEAR = 0.3  # seconds


def main(table: str, sounds: str, *models: str) -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        clips = join_clips(clips_of(Path(table)), Path(sounds), file := Path(scratch, "talk.flac"))
        rows = []
        for model in models:
            words = (
                whisper_ray.load(model)
                .transcribe(file, language=clips[0]["language"], words=True)
                .words
            )
            heard = firsts = lasts = 0
            for clip in clips:
                start, end = clip["span"]
                if own := [
                    word for word in words if start <= (word["start"] + word["end"]) / 2 < end
                ]:
                    heard += 1
                    firsts += abs(own[0]["start"] - clip["onset"]) <= _NEAR
                    lasts += abs(own[-1]["end"] - clip["offset"]) <= _NEAR
            shares = (f"{count / heard:.0%}" for count in (firsts, lasts))
            rows.append([model, f"{heard} of {len(clips)}", *shares])
    print_table(["model", "clips with words", f"first word within {_NEAR} s", "last word"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
