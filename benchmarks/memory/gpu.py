"""The planner's figure for a card beside the most that torch reserved on it, for whisper-large.

python -m benchmarks.memory.gpu SPEECH_TRAIN
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness.measure import print_table, run_module
from benchmarks.harness.models import random_model
from whisper_ray.storage import read_json_lines

ROWS, RECOMPUTE = "train.micro_batch_size=", "train.gradient_checkpointing="
CASES = [
    f"{ROWS}2 {RECOMPUTE}false",
    f"{ROWS}4 {RECOMPUTE}true train.precision=fp16 lora.rank=32",
    f"{ROWS}4 {RECOMPUTE}true zero.stage=2 zero.offload=optimizer zero.compile_adam=false",
]


def measure(model: str, words: str, output: Path) -> list[str]:
    result = run_module(
        *("whisper_ray", "train", "--json", f"model={model}", f"output={output}"),
        f"data.train={sys.argv[1]}",
        *("train.batch_size=32", "train.max_steps=4", "checkpoint.keep=0", *words.split()),
        watch_memory=False,
    )
    predicted = result["plan"]["device_gib"]
    measured = read_json_lines(output / "metrics.jsonl")[-1]["device_gib"]
    return [f"`{words}`", f"{predicted:.1f}", f"{measured:.1f}", f"{predicted / measured - 1:+.0%}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        model = random_model("openai/whisper-large-v2", Path(scratch, "model"))
        print_table(
            ["settings", "predicted GiB", "measured GiB", "error"],
            (measure(model, words, Path(scratch, str(n))) for n, words in enumerate(CASES)),
        )
