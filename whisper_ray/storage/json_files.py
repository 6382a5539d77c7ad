"""JSON and JSON Lines, as whisper-ray stores them."""

import json
import math
import os
from collections.abc import Iterable
from typing import Any

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath, replace_whole, size_of, with_retries
from whisper_ray.storage.ownership import OwnedFolder

LARGEST_RECORD_BYTES = 2**27


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_finite(value), ensure_ascii=False, indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_document(value: Any) -> str:
    return to_json(value, indent=2) + "\n"


def json_lines(rows: Iterable[Any]) -> str:
    return "".join(to_json(row) + "\n" for row in rows)


def read_json(path: Location) -> dict[str, Any]:
    try:
        if (size_of(path) or 0) > LARGEST_RECORD_BYTES:
            raise ValueError(f"it is over {LARGEST_RECORD_BYTES // 2**20} MiB, which is the limit")
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise _damaged(str(path), error) from None


def read_json_lines(path: Location) -> list[dict[str, Any]]:
    """Without a last line that a kill cut short."""
    rows = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            rows.append(dict(json.loads(line)))
        except (ValueError, TypeError, RecursionError) as error:
            raise _damaged(f"{path}, line {number}", error) from None
    return rows


def _damaged(where: str, error: Exception) -> UserError:
    return UserError(f"{where} is damaged ({error}). Restore it, or choose another output.")


def write_json(path: Location, value: Any) -> None:
    """For a folder that is still being filled. All others are written through `OwnedFolder`."""
    with_retries(lambda: replace_whole(path, json_document(value).encode()), path, "written")


def write_json_lines(path: Location, rows: Iterable[Any]) -> None:
    """As `write_json`."""
    with_retries(lambda: replace_whole(path, json_lines(rows).encode()), path, "written")


class Journal:
    """A JSON Lines file that grows. An object cannot, so it is written whole by `flush`."""

    def __init__(self, folder: OwnedFolder, name: str, rows: Iterable[Any]) -> None:
        self._folder, self._path, text = folder, folder.path / name, json_lines(rows)
        folder.open(name)
        folder.write(name, text)
        self._object = [text] if isinstance(self._path, RemotePath) else None

    def append(self, row: Any) -> None:
        if self._object is not None:
            self._object.append(json_lines([row]))
        else:
            with self._path.open("ab") as file:
                file.write(json_lines([row]).encode())

    def flush(self) -> None:
        """Afterwards the rows outlive this machine."""
        if self._object is None:
            with self._path.open("ab") as file:
                os.fsync(file.fileno())
        elif len(self._object) > 1:
            self._object = ["".join(self._object)]
            self._folder.write(self._path.name, self._object[0])

    def close(self) -> None:
        """From now on, a change to the file is the user's."""
        self.flush()
        self._folder.adopt([self._path.name])
