"""Puts an earlier release's code where a benchmark can run it."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def checked_out(commit: str, folder: Path) -> Path:
    """A folder for PYTHONPATH."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "whisper_ray"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return folder
