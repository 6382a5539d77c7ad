"""Keeps Ray's own processes from interrupting a trainer that shares their CPUs.

Together they wake a thousand times a second. Each time, one of the trainer's threads loses its CPU,
and the others wait for it. Under Linux's batch policy they get the same share, but wait their turn.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def batch_policy() -> Iterator[None]:
    """For the processes and threads that this thread starts meanwhile."""
    has_changed = _change("SCHED_OTHER", "SCHED_BATCH")
    try:
        yield
    finally:
        if has_changed:
            leave_batch_policy()


def leave_batch_policy() -> None:
    """For this thread, and those that it starts."""
    _change("SCHED_BATCH", "SCHED_OTHER")


def _change(old: str, new: str) -> bool:
    with suppress(OSError):  # a sandbox may refuse
        if sys.platform == "linux" and os.sched_getscheduler(0) == getattr(os, old):
            os.sched_setscheduler(0, getattr(os, new), os.sched_param(0))
            return True
    return False
