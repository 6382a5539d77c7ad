"""An epoch's order where a plain shuffle will not do: corpora with weights, or stored in blocks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from whisper_ray.data.index import Index

WINDOW_BYTES = 256 * 2**20  # of blocks that are shuffled together, and so held at once
_TURNS, _PASS = 2, 3  # streams of random numbers, after the schedule's own


@dataclass(frozen=True)
class Part:
    """One corpus. It is gone through again and again, whatever the epochs."""

    edges: tuple[int, ...]
    """The first row of each block, and the end. A corpus without blocks is one."""
    sizes: tuple[int, ...]
    """Each block's bytes."""
    draws: int
    """In each epoch."""

    def rows(self, seed: int, epoch: int, window: int) -> np.ndarray:
        count = self.edges[-1] - self.edges[0]
        first, skipped = divmod(epoch * self.draws, count)
        passes = range(first, first + (skipped + self.draws - 1) // count + 1)
        order = np.concatenate([self._pass(seed, number, window) for number in passes])
        return order[skipped : skipped + self.draws]

    def _pass(self, seed: int, number: int, window: int) -> np.ndarray:
        """Blocks are shuffled, and then the rows within each window of them."""
        random = np.random.RandomState([seed, _PASS, self.edges[0], number])
        blocks = random.permutation(len(self.sizes))
        windows = np.empty(len(blocks))
        windows[blocks] = (np.cumsum(np.take(self.sizes, blocks)) - 1) // window
        rows = random.permutation(self.edges[-1] - self.edges[0])
        of_row = np.repeat(windows, np.diff(self.edges))
        return self.edges[0] + rows[np.argsort(of_row[rows], kind="stable")]


@dataclass(frozen=True)
class Mix:
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, index: Index) -> "Mix | None":
        if not index.weights and not index.has("block"):
            return None
        corpora = index.column("corpus") if index.has("corpus") else np.zeros(len(index), int)
        bounds = [0, *(np.flatnonzero(np.diff(corpora)) + 1).tolist(), len(index)]
        weights = np.take(index.weights, corpora[bounds[:-1]]) if index.weights else np.diff(bounds)
        draws = np.diff(np.rint(np.cumsum([0, *weights]) / sum(weights) * len(index)).astype(int))
        firsts, before = _firsts_of_blocks(index), np.append(0, np.cumsum(bytes_in_blocks(index)))
        parts = []
        for (start, end), count in zip(pairwise(bounds), draws.tolist(), strict=True):
            edges = [start, *firsts[(firsts > start) & (firsts < end)].tolist(), end]
            parts.append(Part(tuple(edges), tuple(np.diff(before[edges]).tolist()), count))
        return cls(tuple(part for part in parts if part.draws))

    def order(self, seed: int, epoch: int) -> np.ndarray:
        turns = np.repeat(np.arange(len(self.parts)), [part.draws for part in self.parts])
        np.random.RandomState([seed, _TURNS, epoch]).shuffle(turns)
        window = WINDOW_BYTES // max(1, sum(any(part.sizes) for part in self.parts))
        order = np.empty(len(turns), np.int64)
        for number, part in enumerate(self.parts):
            order[turns == number] = part.rows(seed, epoch, window)
        return order


def bytes_in_blocks(index: Index) -> np.ndarray:
    """Each row's, or 0 for one that can be read by itself."""
    if not index.has("block"):
        return np.zeros(len(index), np.int64)
    return np.asarray(pc.if_else(index.table["block"].is_valid(), index.table["size"], 0))


def _firsts_of_blocks(index: Index) -> np.ndarray:
    if not index.has("block"):
        return np.zeros(0, int)
    blocks, files = np.asarray(index.table["block"].fill_null(-1)), index.table["audio"]
    is_new_file = np.asarray(pc.not_equal(files[1:], files[:-1])).astype(bool) & (blocks[1:] >= 0)
    return np.flatnonzero((np.diff(blocks) != 0) | is_new_file) + 1
