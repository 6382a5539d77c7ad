"""Refuses a model's files that are too large, too deep or damaged, before a library parses them."""

import json
import zipfile
from pathlib import Path
from typing import Any

from whisper_ray.errors import UserError
from whisper_ray.hub.names import VOCABULARIES
from whisper_ray.locations import Location

MOST_HEADER_BYTES = 16 * 2**20
MOST_DEPTH = 100
_MOST_MIB = dict.fromkeys(VOCABULARIES, 128) | {"whisper_ray.json": 1024}  # it lists document ids
_USUAL_MOST_MIB = 16
_LFS_POINTER = b"version https://git-lfs"


def require_size(path: Location, size: int) -> None:
    most = _MOST_MIB.get(path.name, _USUAL_MOST_MIB)
    if size > most * 2**20:
        raise UserError(f"{path} is over {most} MiB, which is the limit for that file. Restore it.")


def require_readable(path: Path) -> None:
    require_size(path, path.stat().st_size)
    _start_of(path)


def read_object(path: Path) -> dict[str, Any]:
    require_readable(path)
    try:
        value = json.loads(path.read_bytes())
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise UserError(f"{path} is not a JSON object ({error}). Restore it.") from None
    if not isinstance(value, dict):
        raise UserError(f"{path} is not a JSON object. Restore it.")
    level: list[Any] = [value]
    for _ in range(MOST_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    if level:
        raise _too_deep(path)
    return value


def _too_deep(path: Path) -> UserError:
    return UserError(f"{path} nests over {MOST_DEPTH} levels deep, which is the limit. Restore it.")


def require_weights(files: list[Path]) -> None:
    """They are one file, or all the shards that their index lists."""
    for path in files:
        start = _start_of(path)
        if path.suffix == ".bin" and start.startswith(b"PK") and not zipfile.is_zipfile(path):
            raise UserError(f"The weights in {path} are cut short. Copy them again.")
        length = int.from_bytes(start[:8], "little")
        if path.suffix == ".safetensors" and length > MOST_HEADER_BYTES:
            raise UserError(
                f"The weights in {path} are damaged: their header is over "
                f"{MOST_HEADER_BYTES // 2**20} MiB, which is the limit. Copy them again."
            )
    if any("-of-" not in path.name for path in files):
        return
    index = files[0].with_name(f"{files[0].name.partition('-')[0]}{files[0].suffix}.index.json")
    listed = read_object(index).get("weight_map") if index.is_file() else None
    if not isinstance(listed, dict):
        raise UserError(f"{index} is missing, or lists no shards. Copy it with the weights.")
    if missing := sorted(set(map(str, listed.values())) - {path.name for path in files}):
        raise UserError(f"{index} lists {missing[0]}, which is not beside it. Copy every shard.")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise UserError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its folder.")
    return start
