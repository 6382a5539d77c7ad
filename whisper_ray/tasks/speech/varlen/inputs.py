"""The arrays of a pass whose windows lie end to end. With one window, they are the stock ones."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from whisper_ray.tasks.batching import UNSCORED, padded_to, standard_size
from whisper_ray.tasks.speech.labels import Labels
from whisper_ray.tasks.speech.vocabulary import FRAMES_PER_POSITION

Arrays = dict[str, np.ndarray]


def of_features(windows: Sequence[np.ndarray]) -> Arrays:
    """One position of zeros parts each from the next, so that no convolution hears both."""
    gap = np.zeros((len(windows[0]), FRAMES_PER_POSITION), np.float32)
    parts = [part for window in windows for part in (gap, window)][1:]
    return {
        "input_features": np.concatenate(parts, axis=1)[None],
        "source_bounds": _bounds([window.shape[1] // FRAMES_PER_POSITION for window in windows]),
    }


def of_labels(rows: Sequence[Labels], first_tokens: Sequence[int]) -> Arrays:
    """Places count through the whole pass."""
    bounds = _bounds([len(row.read) for row in rows])

    def columns(of_rows: Sequence[Sequence[tuple[int, int]]]) -> np.ndarray:
        pairs = [
            (start + place, token)
            for start, row in zip(bounds.tolist(), of_rows, strict=False)
            for place, token in row
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    read = np.array([[*chain.from_iterable(row.read for row in rows)]], np.int64)
    scored, labels = columns([row.scored for row in rows])
    inputs = {"decoder_input_ids": read, "target_bounds": bounds, "scored": scored}
    if (languages := columns([[row.language] if row.language else [] for row in rows])).size:
        inputs |= {"languages": languages, "first_tokens": np.array(first_tokens, np.int64)}
    return inputs | {"labels": labels}


def in_standard_sizes(inputs: Arrays) -> Arrays:
    """Adds windows of no weight. There are enough of them that none is longer than Whisper's."""
    sources, targets = inputs["source_bounds"], inputs["target_bounds"]
    own = len(sources) - 1
    windows = standard_size(own + own // 4 + 2, in_an_octave=1, least=16)
    added = windows - own
    positions = standard_size(sources[-1] + added, in_an_octave=8, least=256)
    tokens = standard_size(max(targets[-1] + added, len(inputs["labels"])), 4, least=128)

    def extended(bounds: np.ndarray, end: int) -> np.ndarray:
        more = bounds[-1] + (end - bounds[-1]) * np.arange(1, added + 1) // added
        return np.concatenate([bounds, more], dtype=np.int32)

    frames = FRAMES_PER_POSITION * (positions + windows - 1)
    inputs = inputs | {
        "input_features": padded_to(inputs["input_features"], frames),
        "source_bounds": extended(sources, positions),
        "target_bounds": extended(targets, tokens),
        "decoder_input_ids": padded_to(inputs["decoder_input_ids"], tokens),
        "scored": padded_to(inputs["scored"], tokens),
        "labels": padded_to(inputs["labels"], tokens, UNSCORED),
    }
    if "languages" in inputs:
        places, wanted = inputs["languages"]
        rows = [padded_to(places, windows), padded_to(wanted, windows, UNSCORED)]
        inputs["languages"] = np.stack(rows)
    return inputs


def _bounds(lengths: Sequence[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int32)
