"""A `whisper-ray` command as a process that can be watched, and harmed."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from tests.support import descendants
from whisper_ray.locations import locate
from whisper_ray.storage import RunFolder

_LONGEST_WAIT_S = 600


class Command:
    def __init__(
        self, settings: dict[str, Any], log: Any = sys.stderr, verb: str = "train"
    ) -> None:
        self.settings, self._log, self._verb = settings, log, verb
        self.folder = RunFolder(locate(str(settings["output"])))
        self.start()

    def start(self) -> None:
        words = [f"{key}={value}" for key, value in self.settings.items()]
        command = [sys.executable, "-m", "whisper_ray", self._verb, "--json", *words]
        self.process = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=self._log, start_new_session=True
        )

    def wait_until(self, condition: Callable[[], Any], every: float = 0.05) -> Any:
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while not (found := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The moment never came: {self.end()}")
            time.sleep(every)
        return found

    def wait_for_checkpoint(self, step: int) -> None:
        self.wait_until(lambda: self.saved_step() >= step)

    def saved_step(self) -> int:
        with suppress(OSError):
            manifests = self.folder.checkpoints.glob("*/manifest.json")
            return max((int(file.parent.name[5:]) for file in manifests), default=0)
        return 0

    def named(self, title: str) -> list[psutil.Process]:
        return descendants(self.process, title)

    def kill_all(self) -> None:
        for process in (*self.process.children(recursive=True), self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def signal_group(self, number: int) -> tuple[float, int]:
        """The seconds until it left, and the processes that it left behind."""
        children, started = self.process.children(recursive=True), time.monotonic()
        os.killpg(self.process.pid, number)
        self.process.wait()
        seconds = time.monotonic() - started
        return seconds, sum(map(_is_running, psutil.wait_procs(children, timeout=3)[1]))

    def end(self) -> dict[str, Any]:
        return dict(json.loads(self.process.communicate(timeout=_LONGEST_WAIT_S)[0] or "{}"))


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False
