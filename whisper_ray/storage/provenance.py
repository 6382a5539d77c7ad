"""What a colleague needs to repeat a run: the versions, and the commit that it started from."""

import os
import platform
import subprocess
from contextlib import suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path

_LIBRARIES = ("whisper-ray", "torch", "transformers", "deepspeed", "ray", "peft", "mlflow")


def provenance() -> dict[str, str]:
    """As MLflow tags. The commit is the working folder's, which holds the user's configs."""
    tags = {"version.python": platform.python_version(), "version.source": source_digest()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # a job may run from a copy of the source
            tags[f"version.{name}"] = metadata.version(name)
    if commit := os.environ.get("GIT_COMMIT"):  # a job or an image has no repository
        tags["mlflow.source.git.commit"] = commit
    with suppress(OSError, subprocess.SubprocessError):
        tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
        tags["git.dirty"] = str(bool(_git("status", "--porcelain", "--untracked-files=no"))).lower()
    return tags


def source_digest() -> str:
    """Tells apart two copies of this package that have one version number."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(b"".join(f.read_bytes().splitlines()) for f in files)).hexdigest()[:16]


def _git(*words: str) -> str:
    command = ["git", "--no-optional-locks", *words]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=5).strip()
