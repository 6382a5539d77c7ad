"""The peak memory of `predict`, on recordings of several lengths.

python -m benchmarks.memory.long_audio TABLE SOUNDS MODEL MINUTES [MINUTES ...]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table, run_module
from benchmarks.harness.recordings import join_with_gaps


def main(table: str, sounds: str, model: str, *lengths: str) -> None:
    def row(minutes: str) -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "talk.flac")
            join_with_gaps(clips_of(Path(table)), Path(sounds), float(minutes), file)
            run = run_module(
                "whisper_ray", "predict", "--json", f"model={model}", f"data.input={file}"
            )
        cues = len(run["predictions"][0]["segments"])
        return [minutes, str(cues), f"{run['wall_s']:.0f}", f"{run['held_gib']:.2f}"]

    print_table(["minutes", "cues", "seconds", "peak GiB"], map(row, lengths))


if __name__ == "__main__":
    main(*sys.argv[1:])
