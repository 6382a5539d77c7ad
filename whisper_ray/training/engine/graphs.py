"""Replays a pass as a CUDA graph. Python takes longer to launch one than a card to run it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

Inputs = Mapping[str, Tensor]

_MOST_GRAPHS = 64  # each takes a little of the card's memory for itself


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Inputs
    output: Tensor


class Graphed:
    """A function that never waits for the card. Its result is valid until the next call.

    A shape runs as usual the first time, which warms its kernels up and spares a rare shape the
    cost of a capture. All graphs share one pool of memory, since only one runs at a time.
    """

    def __init__(self, function: Callable[[Inputs], Tensor]) -> None:
        self._function, self._pool = function, torch.cuda.graph_pool_handle()
        self._seen: set[object] = set()
        self._graphs: dict[object, _Graph] = {}

    def __call__(self, inputs: Inputs) -> Tensor:
        shapes = tuple((name, tensor.shape) for name, tensor in inputs.items())
        if shapes not in self._graphs:
            if shapes not in self._seen or len(self._graphs) == _MOST_GRAPHS:
                self._seen.add(shapes)
                return self._function(inputs)
            self._graphs[shapes] = self._capture(inputs)
        graph, fixed, output = self._graphs[shapes]
        for name, tensor in inputs.items():
            fixed[name].copy_(tensor)
        graph.replay()
        return output

    def _capture(self, inputs: Inputs) -> _Graph:
        graph, fixed = torch.cuda.CUDAGraph(), {name: x.clone() for name, x in inputs.items()}
        # Other threads, such as NCCL's watchdog, may call CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            return _Graph(graph, fixed, self._function(fixed))
