"""Finds stereo whose channels would cancel in their mean, and inverts the second.

Windows start at fixed times, so a part of a recording is treated as it is in the whole.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from whisper_ray.audio.blocks import Block, in_seconds

WINDOW_S = 30

_SUSPECT, _OPPOSITE = -0.3, -0.85  # correlations: of one second, and of a window's suspect seconds
_LEFT_IN_MEAN = 0.25  # the most energy in the channels' sum, against that in their difference
_SHARE = 0.1  # of a window's energy: hum in its pauses decides nothing
_STRIDE = 7  # a sample of the frames is enough for a correlation


def in_phase(blocks: Iterable[Block]) -> Iterator[Block]:
    for window, is_stereo in _windows(blocks):
        if not is_stereo:
            yield from window
            continue
        seconds = list(window)
        for second in _opposite(seconds):
            second.channels[:, 1] *= -1
        yield from seconds


def is_suspect(blocks: Iterable[Block]) -> bool:
    """Whether the whole windows around these blocks must be looked at."""
    seconds = (second for window, is_stereo in _windows(blocks) if is_stereo for second in window)
    return any(_correlates_below(_products(second), _SUSPECT) for second in seconds)


def is_opposite(blocks: Iterable[Block]) -> bool:
    return any(is_stereo and _opposite(list(window)) for window, is_stereo in _windows(blocks))


def _opposite(seconds: list[Block]) -> list[Block]:
    products = np.array(list(map(_products, seconds)))
    suspect = np.array([_correlates_below(each, _SUSPECT) for each in products])
    total = products[suspect].sum(axis=0)
    energy, shared = total.trace(), 2 * total[0, 1]
    cancels = (
        _correlates_below(total, _OPPOSITE)
        and energy + shared < _LEFT_IN_MEAN * (energy - shared)
        and energy > _SHARE * products.sum(axis=0).trace()
    )
    return [seconds[at] for at in np.flatnonzero(suspect & cancels)]


def _products(block: Block) -> np.ndarray:
    channels = block.channels[::_STRIDE].T.astype(np.float64, order="C")
    channels -= channels.mean(axis=1, keepdims=True)
    return np.asarray(np.einsum("if,jf->ij", channels, channels))


def _correlates_below(products: np.ndarray, limit: float) -> bool:
    return bool(products[0, 1] < limit * np.sqrt(products[0, 0] * products[1, 1]))


def _windows(blocks: Iterable[Block]) -> Iterator[tuple[Iterator[Block], bool]]:
    """Stereo comes as copies of one second each."""
    for count, run in groupby(blocks, lambda block: block.channels.shape[1]):
        if count != 2:
            yield run, False
            continue
        for _, window in groupby(in_seconds(run), lambda b: b.first // b.rate // WINDOW_S):
            yield window, True
