"""What stopping trials early saves, and what it costs: a sweep, then the same trials run out.

python -m benchmarks.sweep FOLDER model=... data.train=... data.eval=... [key=value ...]
"""

import sys
from pathlib import Path

from benchmarks.measure import print_table, run_module

RATE = "train.learning_rate"


def sweep(output: Path, *words: str) -> dict:
    command = ["whisper_ray", "tune", "--json", f"output={output}", *words]
    return run_module(*command, watch_memory=False)


if __name__ == "__main__":
    folder, words = Path(sys.argv[1]), sys.argv[2:]
    space = f"tune.space.{RATE}={{min: 1e-6, max: 1e-3, log: true}}"
    asha = sweep(folder / "asha", space, "tune.trials=8", *words)
    rates = [trial["config"][RATE] for trial in asha["trials"]]
    grid = [f"tune.space.{RATE}={rates}", "tune.search=grid", "tune.scheduler=none"]
    whole, metric = sweep(folder / "whole", *words, *grid), asha["metric"]
    print_table(
        ["", "examples", "winning rate", metric, "whole command, s"],
        (
            [
                name,
                f"{result['examples_seen']:,}",
                f"{result['best_settings'][RATE]:g}",
                f"{result['final'][metric]:.4f}",
                f"{result['wall_s']:.0f}",
            ]
            for name, result in {"ASHA": asha, "every trial run out": whole}.items()
        ),
    )
