"""The time and memory that an index takes, for a Common Voice table repeated to any length.

python -m benchmarks.index RELEASE/train.tsv 65000 650000
"""

import os
import resource
import shutil
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measure import print_table, run_module


def repeat(table: Path, rows: int, folder: Path) -> Path:
    """Each row has a file of its own: a hard link to a copy of a real clip."""
    header, *lines = table.read_text().splitlines()
    at, real = (
        header.split("\t").index("path"),
        shutil.copytree(table.parent / "clips", folder / "real"),
    )
    (folder / "clips").mkdir()
    with (folder / "train.tsv").open("w") as repeated:
        print(header, file=repeated)
        for number, line in enumerate(islice(cycle(lines), rows)):
            cells = line.split("\t")
            os.link(real / cells[at], folder / "clips" / f"common_voice_{number:08d}.mp3")
            cells[at] = f"common_voice_{number:08d}.mp3"
            print(*cells, sep="\t", file=repeated)
    return folder / "train.tsv"


def measure(rows: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WHISPER_RAY_CACHE"] = f"{scratch}/cache"
        table = repeat(Path(sys.argv[1]), rows, Path(scratch))
        words = ("check", "--json", "model=openai/whisper-tiny", f"data.train={table}")
        built, reused = (run_module("whisper_ray", *words, f"check.to={scratch}") for _ in range(2))
    assert (built["index_reused"], reused["index_reused"]) == (False, True)
    peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024  # of any so far
    return [
        f"{built['rows']:,}",
        *(f"{r['wall_s']:.0f}" for r in (built, reused)),
        f"{peak_mib:.0f}",
    ]


if __name__ == "__main__":
    header = ["rows", "check, s", "check again, s", "peak MiB"]
    print_table(header, map(measure, sorted(map(int, sys.argv[2:]))))
