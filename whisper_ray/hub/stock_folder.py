"""Presents a model's files as one whole, stock folder. The user's own is never written to."""

import shutil
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import xxhash

from whisper_ray.errors import UserError
from whisper_ray.hub import old_whisper
from whisper_ray.hub.limits import read_object, require_readable
from whisper_ray.hub.names import WEIGHT_INDEXES, files_in, weights_in
from whisper_ray.locations import cache_folder, stamp_of

_VERSION = 1  # of what a view holds

_Stamped = tuple[tuple[Path, tuple[int, ...]], ...]


def whole_folder(source: Path, small: Mapping[str, Path]) -> Path:
    """`source` if it lacks nothing; else a view in the cache, which links to its weights."""
    stamped = tuple((path, stamp_of(path.stat())) for _, path in sorted(small.items()))
    if not _is_old(stamped) and all(path.parent == source for path in small.values()):
        return source
    weights = weights_in(source) + files_in(source, WEIGHT_INDEXES)
    key = xxhash.xxh3_64_hexdigest(repr((_VERSION, stamped, weights)).encode())
    view = cache_folder().absolute() / "models" / key
    try:
        if not view.is_dir():
            _build(view, stamped, weights)
    except OSError as error:
        if not view.is_dir():  # or else another process built it first
            raise UserError(
                f"{source} must be completed in {view.parent}, which failed: {error}.\n"
                "Set WHISPER_RAY_CACHE to a folder that can be written."
            ) from None
    return view


@lru_cache(maxsize=32)
def _is_old(stamped: _Stamped) -> bool:
    documents = _documents(stamped)
    try:
        return "config.json" in documents and old_whisper.is_old(documents)
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        raise UserError(
            f"The config or the tokenizer in {stamped[0][0].parent} is damaged ({error!r}). "
            "Copy them from the model that it was tuned from."
        ) from None


def _documents(stamped: _Stamped) -> old_whisper.Documents:
    for path, _ in stamped:
        require_readable(path)
    return {path.name: read_object(path) for path, _ in stamped if path.suffix == ".json"}


def _build(view: Path, stamped: _Stamped, weights: list[Path]) -> None:
    view.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=view.parent) as scratch:
        (folder := Path(scratch, "view")).mkdir()
        for path, _ in stamped:  # copies, because writing to a link would change the user's file
            shutil.copyfile(path, folder / path.name)
        if _is_old(stamped):
            old_whisper.complete(folder, _documents(stamped))
        for path in weights:
            (folder / path.name).symlink_to(path)
        folder.rename(view)
