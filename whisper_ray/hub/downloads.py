"""Brings a model's files to this node, from one commit on the Hub or from a bucket."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from whisper_ray.errors import RunError, UserError
from whisper_ray.hub.limits import require_size
from whisper_ray.hub.names import SMALL_FILES, WEIGHTS
from whisper_ray.locations import RemotePath, copy_missing, retrying, with_retries
from whisper_ray.redaction import redact

BUSY_DELAYS_S = (1.0, 2.0, 5.0, 15.0, 30.0)
_MODEL_FILES = (*SMALL_FILES, *WEIGHTS[0], *WEIGHTS[1], "adapter_*")

T = TypeVar("T")


@cache
def commit_of(name: str, revision: str | None) -> str:
    """Remembered, so that all the parts of a command mean one commit by one name."""
    from huggingface_hub import HfApi

    commit = _ask_hub(name, partial(HfApi().resolve_revision, name, revision=revision))
    return str(commit.resolved)


@cache
def download(name: str, commit: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    request = partial(snapshot_download, name, revision=commit, allow_patterns=list(patterns))
    return Path(str(_ask_hub(name, request)))


def _ask_hub(name: str, request: Callable[..., T]) -> T:
    """While the Hub is busy, the cache answers if it can."""
    from huggingface_hub import is_offline_mode
    from huggingface_hub.errors import RevisionNotFoundError, RevisionResolutionError

    failures = (OSError, ValueError, RevisionResolutionError)

    def ask() -> T:
        try:
            return request(local_files_only=is_offline_mode())
        except failures as error:
            if _is_busy(error):
                with suppress(*failures):
                    return request(local_files_only=True)
            raise

    try:
        return retrying(BUSY_DELAYS_S, _is_busy)(ask)
    except RevisionNotFoundError as error:
        raise UserError(
            f"model={name} has no such branch, tag or commit. Check what follows the @."
        ) from error
    except failures as error:
        if _is_busy(error):
            raise RunError(
                f"The Hugging Face Hub was too busy to give model={name} in "
                f"{len(BUSY_DELAYS_S) + 1} tries.\nRun the same command later to go on."
            ) from error
        raise UserError(
            f"model={redact(name)} is not a folder here, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}).\n"
            "Check the name and the network. A private model needs `hf auth login`."
        ) from error


def _is_busy(error: BaseException | None) -> bool:
    if error is None:
        return False
    status = getattr(getattr(error, "response", None), "status_code", 0)
    return status == 429 or status >= 500 or _is_busy(error.__cause__)


def copy_here(folder: RemotePath, patterns: Sequence[str]) -> Path:
    """Once a node for each state of the model's files, beside the Hub's own cache."""
    from huggingface_hub import cached_assets_path

    listed = with_retries(folder.listing, folder)
    files = [f for f in listed if f.is_file and _matches(f.base_name, _MODEL_FILES)]
    for file in (f for f in files if f.base_name in SMALL_FILES):
        require_size(folder / file.base_name, file.size)
    state = repr((str(folder), sorted((f.base_name, f.size, f.mtime_ns) for f in files)))
    copy = cached_assets_path("whisper-ray", "models", sha256(state.encode()).hexdigest()[:16])
    wanted = (f.base_name for f in files if _matches(f.base_name, patterns))
    copy_missing(folder, wanted, copy)
    return copy


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
