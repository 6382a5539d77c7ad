"""What stopping trials early saves, and what it costs: a sweep, then its stopped trials run out.

python -m benchmarks.quality.sweep FOLDER model=... data.train=... data.eval=... [key=value ...]
"""

import sys
from pathlib import Path

from benchmarks.harness.measure import print_table, run_module

RATE = "train.learning_rate"


def sweep(output: Path, *words: str) -> dict:
    command = ["whisper_ray", "tune", "--json", f"output={output}", *words]
    return run_module(*command, watch_memory=False)


if __name__ == "__main__":
    folder, words = Path(sys.argv[1]), sys.argv[2:]
    space = f"tune.space.{RATE}={{min: 1e-6, max: 1e-3, log: true}}"
    asha = sweep(folder / "asha", space, "tune.trials=8", *words)
    trials = {trial["config"][RATE]: trial for trial in asha["trials"]}
    stopped = [rate for rate, trial in trials.items() if trial["status"] == "stopped"]
    grid = [f"tune.space.{RATE}={stopped}", "tune.search=grid", "tune.scheduler=none"]
    rest, metric = sweep(folder / "rest", *words, *grid), asha["metric"]
    whole = trials | {trial["config"][RATE]: trial for trial in rest["trials"]}
    print_table(
        ["learning rate", "under ASHA", "examples", f"{metric} when run out"],
        (
            [
                f"{rate:g}",
                t["status"],
                str(t["examples_seen"]),
                f"{whole[rate]['metrics'][metric]:.4f}",
            ]
            for rate, t in sorted(trials.items())
        ),
    )
    print(
        f"\nASHA trained on {asha['examples_seen']:,} of {asha['examples_without_stopping']:,} "
        f"examples, in {asha['wall_s']:.0f} s. It chose a rate of {asha['best_settings'][RATE]:g}."
    )
