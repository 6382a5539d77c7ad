"""Lets one command at a time write a run. A dead one's lock never blocks its resume."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from whisper_ray.errors import RunError, UserError
from whisper_ray.locations import Location, RemotePath, remove_if_empty, with_retries, write_whole

BEAT_S = 3.0
_FILE = ".whisper-ray.lock"
_BEATS_MISSED_BY_THE_DEAD = 5


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each lasting write. It fails if the lock has been lost."""
    file = folder / _FILE
    lock = _Lease(file) if isinstance(file, RemotePath) else _Flock(file)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        acquired = lock.acquire()
    except OSError as error:
        raise UserError(
            f"output={folder} cannot be written: {error.strerror or error}\n"
            "Check the path and its permissions, or choose another output."
        ) from None
    if not acquired:
        raise UserError(
            f"Another run is writing to output={folder}. Stop it, or choose another output."
        )
    try:
        yield lock.check
    finally:
        lock.release()


def remove_lock(folder: Location) -> None:
    """And its folder, if that is all that it holds."""
    (folder / _FILE).unlink(missing_ok=True)
    remove_if_empty(folder)


class _Flock:
    """The system drops it when its process dies."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)

    def acquire(self) -> bool:
        with suppress(Timeout):
            self._lock.acquire(blocking=False)
        return self._lock.is_locked

    def check(self) -> None:
        """It cannot be lost."""

    def release(self) -> None:
        self._lock.release()


class _Lease:
    """An object store has no locks, so the holder shows that it lives by rewriting an object.

    Only changes are compared, never times: the clocks of two machines may differ.
    """

    def __init__(self, path: RemotePath) -> None:
        self._path = path
        self._holder = {"id": uuid.uuid4().hex, "system": _system(), "pid": os.getpid()}
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def acquire(self) -> bool:
        if (found := self._read()) and self._lives(found):
            return False
        self._beat()
        time.sleep(BEAT_S / 3)  # of two that came at once, the later write wins
        if self._is_ours():
            self._heart.start()
        return self._heart.is_alive()

    def check(self) -> None:
        if not with_retries(self._is_ours, self._path):
            raise RunError(f"Another run has taken over {self._path.parent}, so this one stops.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):  # it will be seen to be dead
            if self._is_ours():
                self._path.unlink()

    def _lives(self, found: dict[str, Any]) -> bool:
        if found.get("system") == _system() and not psutil.pid_exists(found["pid"]):
            return False
        for _ in range(_BEATS_MISSED_BY_THE_DEAD):
            time.sleep(BEAT_S)
            if (now := self._read()) != found:
                return bool(now)
        return False

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_S):
            with suppress(OSError):  # the run's own writes report an outage
                if self._is_ours():
                    self._beat()

    def _beat(self) -> None:
        # Always of one length: a reader asks for the size first, and a beat may come between.
        text = json.dumps(self._holder | {"beat": uuid.uuid4().hex})
        write_whole(self._path, lambda stream: stream.write(text.encode()))

    def _is_ours(self) -> bool:
        return self._read().get("id") == self._holder["id"]

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}


def _system() -> str:
    """Where a process id means the same: containers may share a host's name."""
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time()} {space.exists() and space.readlink()}"
