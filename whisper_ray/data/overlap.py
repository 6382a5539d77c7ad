"""Finds the rows that are trained on and scored too, by what they are and not where they lie."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow.compute as pc
import xxhash

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.data.index import Index
from whisper_ray.data.index_cache import cached_marks
from whisper_ray.data.types import Example

SPAN = np.dtype([("digest", "<i8"), ("start", "<i4"), ("end", "<i4"), ("channel", "<i2")])
"""A stretch of a recording, in samples; or a whole source text. A run stores its own."""

_ALL_CHANNELS = -1
_MARGIN = SAMPLE_RATE // 4  # that neighbouring segments may share, as padding
_LIKE_LENGTH = SAMPLE_RATE // 8  # encoders add a frame or two
_MOST_CANDIDATES = 4  # beyond that, the same words at the same length say nothing
_SAME_SOUND = 0.9  # of correlation. Two takes of one sentence reach about 0.3
_PIECE_ROWS = 2**13
_FEW_PAIRS, _THREADS = 32, 16


def spans_of(index: Index) -> np.ndarray:
    spans = np.zeros(len(index), SPAN)
    if not index.has("audio"):
        spans["digest"], spans["end"] = _source_digests(index), 1
        return spans
    spans["digest"], spans["channel"] = index.column("digest"), _ALL_CHANNELS
    for name, otherwise in {"start": 0, "channel": _ALL_CHANNELS}.items():
        if index.has(name):
            spans[name] = np.asarray(index.table[name].fill_null(otherwise))
    spans["end"] = spans["start"] + index.column("length")
    return spans


def _source_digests(index: Index) -> np.ndarray:
    """Whatever their spacing, or their way of writing an accent."""
    pieces = (
        index.table["source"].slice(at, _PIECE_ROWS) for at in range(0, len(index), _PIECE_ROWS)
    )
    texts = (text for piece in pieces for text in pc.utf8_normalize(piece, "NFD").to_pylist())
    digests = (xxhash.xxh3_64_intdigest(" ".join(text.split()).encode()) for text in texts)
    return np.fromiter(digests, np.uint64, len(index)).view(np.int64)


def overlapping(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Marks the spans of which a part is in `others` too."""
    found = np.isin(spans["digest"], others["digest"])
    others = others[np.isin(others["digest"], spans["digest"][found])]
    for channel in np.unique(spans["channel"][found]):
        rows = np.flatnonzero(found & (spans["channel"] == channel))
        is_heard = np.isin(others["channel"], (channel, _ALL_CHANNELS)) | (channel == _ALL_CHANNELS)
        found[rows] = _intersecting(spans[rows], others[is_heard])
    return found


def _intersecting(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    recordings = np.unique(np.concatenate([spans["digest"], others["digest"]]))

    def on_one_line(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        origins = np.searchsorted(recordings, some["digest"]) << 32
        margins = np.minimum(_MARGIN, (some["end"] - some["start"]) // 4)
        return origins + some["start"] + margins, origins + some["end"] - margins

    (starts, ends), (their_starts, their_ends) = on_one_line(spans), on_one_line(others)
    order = np.argsort(their_starts)
    furthest = np.append(-1, np.maximum.accumulate(their_ends[order]))
    return np.asarray(furthest[np.searchsorted(their_starts[order], ends)] > starts)


def shared_rows(training: Index, held_out: Index) -> tuple[np.ndarray, np.ndarray]:
    """Marks, in each, the rows whose audio or source is in the other."""
    ours, theirs = spans_of(training), spans_of(held_out)
    trained, scored = overlapping(ours, theirs), overlapping(theirs, ours)
    if training.has("audio") and len(pairs := _likely_copies(training, held_out, ~trained)):
        key = xxhash.xxh3_64_hexdigest(ours[pairs[:, 0]].tobytes() + theirs[pairs[:, 1]].tobytes())
        compare = partial(_compare_sounds, training, held_out, pairs)
        copies = pairs[cached_marks(key, compare) if len(pairs) > _FEW_PAIRS else compare()]
        trained[copies[:, 0]] = scored[copies[:, 1]] = True
    return trained, scored


def _likely_copies(training: Index, held_out: Index, among: np.ndarray) -> np.ndarray:
    """A clip in another encoding has other bytes. These pairs of rows match in words and length."""
    (texts, lengths), (theirs, their_lengths) = (
        (index.comparable_texts(), index.column("length")) for index in (training, held_out)
    )
    rows = np.flatnonzero(np.asarray(pc.is_in(texts, theirs)) & among)
    by_text = defaultdict(list)
    for at, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
        by_text[text].append(at)
    alike = {text: np.array(found) for text, found in by_text.items()}
    pairs = []
    for other, text in enumerate(theirs.to_pylist()):
        if text in alike:
            near = alike[text][np.abs(lengths[alike[text]] - their_lengths[other]) <= _LIKE_LENGTH]
            pairs += [(at, other) for at in near if len(near) <= _MOST_CANDIDATES]
    return np.array(pairs, np.int64)


def _compare_sounds(training: Index, held_out: Index, pairs: np.ndarray) -> np.ndarray:
    def compare(group: np.ndarray) -> list[bool]:
        sound = _sound(*held_out.examples(group[:1, 1]))
        return [_sound_alike(sound, _sound(clip)) for clip in training.examples(group[:, 0])]

    groups = np.split(pairs, np.flatnonzero(np.diff(pairs[:, 1])) + 1)
    with ThreadPoolExecutor(_THREADS) as pool:
        return np.concatenate(list(pool.map(compare, groups)))


def _sound(clip: Example) -> Waveform:
    try:
        return load_sound(clip)
    except audio.UndecodableError:  # the run will say so
        return np.zeros(1, np.float32)


def _sound_alike(one: Waveform, other: Waveform) -> bool:
    """At any shift between them, and any loudness."""
    size = 2 ** (len(one) + len(other)).bit_length()
    products = np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj())
    return bool(np.abs(products).max() > _SAME_SOUND * np.linalg.norm(one) * np.linalg.norm(other))
