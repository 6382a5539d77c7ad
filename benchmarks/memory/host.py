"""The planner's predicted peak beside the measured one, on real runs. Linux only.

    python -m benchmarks.memory.host SPEECH_TRAIN TEXT_TRAIN

Measured is what cannot be dropped: anonymous memory of every process, and the object store.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.measure import print_table, run_module

TINY, BASE, SMALL = (f"openai/whisper-{size}" for size in ("tiny", "base", "small"))
FLAN_SMALL, FLAN_BASE = "google/flan-t5-small", "google/flan-t5-base"
ROWS = "train.micro_batch_size="
# Whole windows, or two updates might not meet the heaviest pass, which the plan is for.
SHORT_RUN = (
    "train.batch_size=4 train.max_steps=2 checkpoint.every=1 speech.crop=false skills.probe=false"
)
CASES = [
    (TINY, f"{ROWS}1"),
    (TINY, f"{ROWS}4 train.batch_size=32 zero.stage=1"),
    (TINY, f"{ROWS}1 workers=2 zero.stage=3"),
    (BASE, f"{ROWS}2 train.batch_size=16"),
    (BASE, f"{ROWS}1 zero.stage=2 zero.offload=optimizer zero.compile_adam=false"),
    (SMALL, f"{ROWS}1 train.gradient_checkpointing=true checkpoint.background=false"),
    (SMALL, f"{ROWS}1 lora.rank=32"),
    (FLAN_SMALL, f"{ROWS}16 train.batch_size=16"),
    (FLAN_SMALL, f"{ROWS}2 workers=2 zero.stage=2"),
    (FLAN_SMALL, f"{ROWS}4 zero.stage=3 zero.offload=all zero.compile_adam=false"),
    (FLAN_BASE, f"{ROWS}4"),
    (FLAN_BASE, f"{ROWS}2 zero.stage=1"),
    (FLAN_BASE, f"{ROWS}4 lora.rank=32"),
]


def measure(model: str, words: str, speech: Path, text: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        result = run_module(
            *("whisper_ray", "train", "--json", f"model={model}", f"output={scratch}/run"),
            f"data.train={speech if 'whisper' in model else text}",
            *(*SHORT_RUN.split(), *words.split()),
        )
    print(json.dumps([model, words, result]), file=sys.stderr)
    predicted, measured = result["plan"]["host_gib"], result["held_gib"]
    gibs = (f"{gib:.2f}" for gib in (predicted, measured))
    return [model.split("/")[1], f"`{words}`", *gibs, f"{predicted / measured - 1:+.0%}"]


if __name__ == "__main__":
    corpora = [Path(word) for word in sys.argv[1:3]]
    header = ["model", "settings", "predicted GiB", "measured GiB", "error"]
    print_table(header, (measure(*case, *corpora) for case in CASES))
