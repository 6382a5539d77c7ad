"""The time and memory that an index takes, for a Common Voice table repeated to any length.

python -m benchmarks.scaling.index RELEASE/train.tsv 65000 650000
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.corpora import repeat
from benchmarks.harness.measure import print_table, run_module


def measure(rows: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WHISPER_RAY_CACHE"] = f"{scratch}/cache"
        table = repeat(Path(sys.argv[1]), rows, Path(scratch))
        words = ("check", "--json", "model=openai/whisper-tiny", f"data.train={table}")
        built, reused = (run_module("whisper_ray", *words, f"check.to={scratch}") for _ in range(2))
    assert (built["index_reused"], reused["index_reused"]) == (False, True)
    first, peak, again = built["wall_s"], built["peak_gib"] * 1024, reused["wall_s"]
    return [f"{built['rows']:,}", f"{first:.0f} s", f"{peak:.0f} MiB", f"{again:.0f} s"]


if __name__ == "__main__":
    print_table(["rows", "first", "peak", "again"], (measure(int(rows)) for rows in sys.argv[2:]))
