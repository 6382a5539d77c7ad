"""Gives each of a CPU's cores work of its own, in place of a share of every operation.

Threads that share an operation wait for each other at its end. That wastes a quarter of their
time, and most of it once another process takes a core.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(compute: Callable[[T], R], items: Iterable[T], at_once: int) -> Iterator[R]:
    """The results in order. One more than `at_once` may be held meanwhile."""
    cores, with_gradients = torch.get_num_threads(), torch.is_grad_enabled()

    def run(item: T) -> R:
        torch.get_num_threads()  # a new thread's first call would undo the next
        torch.set_num_threads(max(1, cores // at_once))
        with torch.set_grad_enabled(with_gradients):
            return compute(item)

    running: deque[Future[R]] = deque()
    torch.set_num_threads(1)  # for the caller's own work on each result
    try:
        for item in items:
            running.append(_threads(at_once).submit(run, item))
            if len(running) > at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        torch.set_num_threads(cores)


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    """They are kept, because each has its own heap and its libraries' buffers."""
    return ThreadPoolExecutor(count, "whisper-ray-compute")
