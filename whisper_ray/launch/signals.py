"""Turns Ctrl-C and SIGTERM into a request, so that a run can save before it stops."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from whisper_ray.errors import Interrupted


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Gives a test of whether one has come. A second, a moment later, interrupts at once."""
    times: list[float] = []

    def note(*_: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > 1:  # a sender may signal a process and then its group
            raise Interrupted

    on_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) * on_main
    }
    try:
        yield lambda: bool(times)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
