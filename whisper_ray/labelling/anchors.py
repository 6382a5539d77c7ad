"""Finds roughly where each utterance lies in a transcript, so that the search is only near there.

Anchors are runs of letters that both sides have. Most of those in the longest chain are true.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

_BITS = 22  # that a run of letters carries, so that it seldom matches by chance
_NEAREST = 4  # of a common run's places are tried
_APART, _MARGIN = 12, 250  # anchors, and letters beyond them, on each side of an utterance
_WIDEST = 20_000  # letters


def bands(heard: Sequence[str], written: str) -> np.ndarray:
    """For each utterance, the first and the last of the written letters that it may hold."""
    edges = np.cumsum([0, *map(len, heard)])
    chain = _longest_chain(_matches("".join(heard), written))
    ours, theirs = np.array([(0, 0), *chain, (edges[-1], len(written))]).T
    before, after = np.searchsorted(ours, edges[:-1]), np.searchsorted(ours, edges[1:])
    first = theirs[np.maximum(before - _APART, 0)] - _MARGIN
    last = theirs[np.minimum(after + _APART, len(ours) - 1)] + _MARGIN
    near = np.interp(edges, ours, theirs)
    first = np.maximum(first, near[:-1] - _WIDEST // 2)
    last = np.minimum(last, near[:-1] + _WIDEST // 2)
    return np.stack([first, last], 1).clip(0, len(written)).astype(np.int64)


def _matches(heard: str, written: str) -> Iterator[tuple[int, int]]:
    """By place in `heard`; and for one such place, from the last in `written` to the first."""
    shares = np.array(list(Counter(written).values())) / len(written)
    size = math.ceil(_BITS / max(float(-shares @ np.log2(shares)), 2))
    places = defaultdict(list)
    for at in range(len(written) - size + 1):
        places[written[at : at + size]].append(at)
    for at in range(len(heard) - size + 1):
        if found := places.get(heard[at : at + size]):
            middle = bisect_left(found, at * len(written) // len(heard))
            first = max(min(middle - _NEAREST // 2, len(found) - _NEAREST), 0)
            yield from ((at, place) for place in reversed(found[first : first + _NEAREST]))


def _longest_chain(matches: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    """That goes forward on both sides."""
    ends: list[int] = []  # the earliest place at which a chain of each length ends
    lasts: list[int] = []
    links: list[tuple[int, int, int]] = []
    for at, place in matches:
        length = bisect_left(ends, place)
        if ends[length : length + 1] != [place]:
            links.append((at, place, lasts[length - 1] if length else -1))
            ends[length : length + 1], lasts[length : length + 1] = [place], [len(links) - 1]
    chain, link = [], lasts[-1] if lasts else -1
    while link >= 0:
        at, place, link = links[link]
        chain.append((at, place))
    return chain[::-1]
