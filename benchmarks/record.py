"""Runs a benchmark and stores what it prints, then writes every stored result into the docs.

    python -m benchmarks.record speech benchmarks.throughput.speech fa/train.tsv --language fa
    python -m benchmarks.record

With no arguments it only writes the docs.
"""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from whisper_ray.planner.cuda import installed_cards

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
_BLOCK = re.compile(r"<!-- result: ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
_LOGGED = re.compile(r"^\[[\d :,-]+\] \[[A-Z]+\] .*\n", re.MULTILINE)  # by DeepSpeed, to stdout


def this_hardware() -> str:
    described = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", described)
    vectors = next(
        (v for v in ("amx_bf16", "avx512_bf16", "avx512f", "avx2") if v in described), ""
    )
    cpu = f"{len(os.sched_getaffinity(0))} cores of an {name[1] if name else platform.machine()}"
    cards = [f"one {card.name} (driver {card.driver})" for card in installed_cards()[:1]]
    return ", ".join([*cards, f"{cpu} ({vectors})", f"torch {version('torch')}"])


def record(name: str, module: str, words: list[str]) -> None:
    output = subprocess.check_output([sys.executable, "-m", module, *words], text=True)
    output = _LOGGED.sub("", output)
    result = {
        "commands": [shlex.join(["python", "-m", module, *words])],
        "hardware": this_hardware(),
        "output": output.strip().splitlines(),
    }
    text = json.dumps(result, indent=2, ensure_ascii=False)
    (RESULTS / f"{name}.json").write_text(f"{text}\n", encoding="utf-8")
    print(output)


def with_results(page: str) -> str:
    def block(found: re.Match[str]) -> str:
        result = json.loads((RESULTS / f"{found[1]}.json").read_bytes())
        commands, hardware = ["```sh", *result["commands"], "```"], f"On {result['hardware']}:"
        lines = [*commands, "", hardware, "", *result["output"], ""]
        return "\n".join([f"<!-- result: {found[1]} -->", *lines, "<!-- end -->"])

    return _BLOCK.sub(block, page)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(__doc__)
    if len(sys.argv) > 2:
        record(sys.argv[1], sys.argv[2], sys.argv[3:])
    PAGE.write_text(with_results(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
