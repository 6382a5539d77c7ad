"""What the user sees while a command runs. It all goes to standard error."""

import sys
import time
from contextlib import AbstractContextManager, redirect_stderr
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from whisper_ray.redaction import redact

_LOG_EVERY_S = 15


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


class Terminal:
    """A bar with an ETA for the current phase; without a terminal, a line now and then."""

    def __init__(self) -> None:
        # Bound now, because standard error is later pointed at Ray's log. No markup: users'
        # paths and texts pass through here.
        self._console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._bar: TaskID | None = None
        self._title = ""
        self._total: int | None = None
        self._logged = 0.0

    def for_libraries(self) -> AbstractContextManager[object]:
        """Meanwhile, what they write to standard error shows here, and not in Ray's log."""
        return redirect_stderr(self._console.file)

    def __enter__(self) -> "Terminal":
        self._bars.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def say(self, message: str) -> None:
        self._console.print(redact(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {redact(message)}", style="yellow", soft_wrap=True)

    def begin(self, title: str, total: int | None = None) -> None:
        if self._bar is not None:
            self._bars.remove_task(self._bar)
        self._bar = self._bars.add_task(redact(title), total=total, status="")
        self._title, self._total, self._logged = title, total, time.monotonic()
        if not self._console.is_terminal:
            self.say(title)

    def advance(self, done: int, seconds_each: float, detail: str = "") -> None:
        total = self._total or done
        left = f"ETA {duration((total - done) * seconds_each)}"
        self._show(done, ", ".join(filter(None, [f"{done:,}/{total:,}", detail, left])))

    def count(self, rows: int) -> None:
        """For a phase whose length is not known."""
        self._show(rows, f"{rows:,} rows")

    def _show(self, done: int, status: str) -> None:
        if self._bar is not None:
            self._bars.update(self._bar, completed=done, status=status)
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_EVERY_S:
            self._logged = time.monotonic()
            self.say(f"{self._title}: {status}")
