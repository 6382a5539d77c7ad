"""The run folder: its files and its format version."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location, RemotePath, replace_whole, with_retries

RUN_FORMAT = 1


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def record(self) -> Location:
        return self.path / "run.json"

    @property
    def config(self) -> Location:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Location:
        return self.path / "metrics.jsonl"

    @property
    def result(self) -> Location:
        return self.path / "result.json"

    @property
    def rejected(self) -> Location:
        return self.path / "rejected.jsonl"

    @property
    def predictions(self) -> Location:
        return self.path / "predictions.jsonl"

    @property
    def baseline(self) -> Location:
        return self.path / "baseline.jsonl"

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def model(self) -> Location:
        return self.path / "model"

    @property
    def adapter(self) -> Location:
        return self.path / "adapter"

    @property
    def checkpoints(self) -> Location:
        return self.path / "checkpoints"

    @property
    def log(self) -> Location:
        return self.path / "ray.log"

    def has_model(self) -> bool:
        """On an object store, `config.json` is the last of a model's files to arrive."""
        return (self.model / "config.json").exists()

    def is_finished(self) -> bool:
        return self.result.exists() and self.has_model()

    def read_record(self) -> dict[str, Any] | None:
        """What the run that started here wrote about itself; None if none has."""
        if not self.record.exists():
            ours = (
                self.config,
                self.metrics,
                self.result,
                self.report,
                self.baseline,
                self.model,
                self.adapter,
                self.checkpoints,
            )
            if taken := [path.name for path in ours if path.exists()]:
                raise UserError(
                    f"output={self.path} is not a whisper-ray run, and its {taken[0]} would be "
                    "overwritten. Choose another output."
                )
            return None
        record = read_json(self.record)
        require_format(self.record, record.get("format"), RUN_FORMAT)
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(self.record, {"format": RUN_FORMAT, **record})


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_finite(value), ensure_ascii=False, indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_json(path: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it, or choose another output."
        ) from None


def read_json_lines(path: Location) -> list[dict[str, Any]]:
    """Without a last line that a kill cut short."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def write_json(path: Location, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def write_json_lines(path: Location, rows: Iterable[Any]) -> None:
    write_text(path, "".join(to_json(row) + "\n" for row in rows))


def write_text(path: Location, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    with_retries(lambda: replace_whole(path, text.encode()), path, "written")


class Journal:
    """A JSON Lines file that grows. An object cannot, so it is written whole by `flush`."""

    def __init__(self, path: Location, rows: Iterable[Any]) -> None:
        self._path = path
        text = "".join(to_json(row) + "\n" for row in rows)
        write_text(path, text)
        self._object = [text] if isinstance(path, RemotePath) else None

    def append(self, row: Any) -> None:
        if self._object is not None:
            self._object.append(to_json(row) + "\n")
        else:
            with self._path.open("ab") as file:
                file.write(f"{to_json(row)}\n".encode())

    def flush(self) -> None:
        """Afterwards the rows outlive this machine."""
        if self._object is None:
            with self._path.open("ab") as file:
                os.fsync(file.fileno())
        elif len(self._object) > 1:
            text = "".join(self._object)
            write_text(self._path, text)
            self._object = [text]
