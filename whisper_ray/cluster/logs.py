"""Keeps what Ray and other libraries print off the terminal."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from whisper_ray.locations import Location, RemotePath, write_whole
from whisper_ray.process import replaced
from whisper_ray.redaction import RedactedStream


@contextmanager
def logged_to(log: Location, library: str = "ray") -> Iterator[None]:
    with _open(log) as file:
        stream: Any = _WhileOpen(file)
        # The library's logger took standard error when it was imported.
        handlers = [
            h for h in logging.getLogger(library).handlers if isinstance(h, logging.StreamHandler)
        ]
        with ExitStack() as restore, redirect_stdout(stream), redirect_stderr(stream):
            for handler in handlers:
                restore.enter_context(replaced(handler, "stream", stream))
            yield


@contextmanager
def _open(log: Location) -> Iterator[TextIO]:
    """A log that cannot be kept must not hide the error that a run ends with."""
    with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
        path = log if isinstance(log, Path) else Path(scratch) / log.name
        file = path.open("a", encoding="utf-8", errors="replace", buffering=1)
        try:
            yield file
        finally:
            with suppress(OSError):
                file.close()
                if isinstance(log, RemotePath):
                    text = (log.read_bytes() if log.exists() else b"") + path.read_bytes()
                    write_whole(log, lambda stream: stream.write(text))


class _WhileOpen:
    """Loggers keep the stream that they first saw, so this one must outlive its file."""

    def __init__(self, file: TextIO) -> None:
        self._file = RedactedStream(file)

    def __getattr__(self, name: str) -> Any:
        if not self._file.closed:
            return getattr(self._file, name)
        return getattr(sys.__stderr__ if sys.stderr is self else sys.stderr, name)
