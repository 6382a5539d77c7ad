"""Lets short pieces of a recording share a window, and gives each its own segments back.

Whisper is more accurate on a full window than on a few seconds, and a window costs as much either
way. The pauses between the pieces are left out, so a segment must never reach from one to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.audio.vad import FRAME_SAMPLES
from whisper_ray.tasks.speech.decoding.pieces import Piece, Region

Segments = list[dict[str, Any]]

_GRID = math.lcm(FRAME_SAMPLES, HOP_SAMPLES)  # both kinds of frame begin on it
_MOST_UNWRITTEN = 1.0  # seconds of the speech at a piece's edge, since timestamps are rough


@dataclass(frozen=True)
class Pack:
    rows: list[int]
    """Its pieces' places in their batch."""
    pieces: list[Piece]

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(_room, self.pieces))]

    @property
    def whole(self) -> Piece:
        speech = np.zeros(self._offsets[-1] // FRAME_SAMPLES, np.float32)
        for piece, offset in zip(self.pieces, self._offsets, strict=False):
            speech[offset // FRAME_SAMPLES :][: len(piece.speech)] = piece.speech
        return Piece(0, self._offsets[-1], speech)

    def features(self, each_alone: Tensor) -> Tensor:
        """From the batch's. The last piece's own padding fills the window."""
        pairs = zip(self.rows[:-1], self.pieces, strict=False)
        parts = [each_alone[row, :, : _room(piece) // HOP_SAMPLES] for row, piece in pairs]
        return torch.cat([*parts, each_alone[self.rows[-1]]], 1)[:, : each_alone.shape[2]]

    def share_out(self, segments: Segments) -> dict[int, Segments]:
        """By row, in the recording's time. A piece is left out if its words may be another's."""
        own: list[Segments] = [[] for _ in self.pieces]
        doubtful: set[int] = set()
        joins = np.array(self._offsets[1:-1]) / SAMPLE_RATE
        for segment in segments:
            first = int(joins.searchsorted(segment["start"], "right"))
            last = max(first, int(joins.searchsorted(segment["end"])))
            doubtful.update(range(first, last + 1) if last > first else ())
            own[first].append(_moved(segment, self.pieces[first], self._offsets[first]))
        for at, (piece, some) in enumerate(zip(self.pieces, own, strict=True)):
            sure = next(region for region in piece.regions if region.is_sure)
            for region, neighbour in ((sure, at - 1), (piece.regions[-1], at + 1)):
                doubtful.update(() if _is_written(region, piece, some) else (at, neighbour))
        return {self.rows[at]: some for at, some in enumerate(own) if at not in doubtful}


def packs_of(pieces: Sequence[Piece], window: int) -> list[Pack]:
    """Of two pieces or more. One that may be no speech stays alone, for the model to judge."""
    groups: list[list[int]] = []
    free = 0
    for row, piece in enumerate(pieces):
        if piece.is_sure:
            if _room(piece) > free:
                groups.append([])
                free = window
            groups[-1].append(row)
            free -= _room(piece)
    return [Pack(rows, [pieces[row] for row in rows]) for rows in groups if len(rows) > 1]


def _is_written(region: Region, piece: Piece, segments: Segments) -> bool:
    start, end = ((piece.start + sample) / SAMPLE_RATE for sample in region[:2])
    covered = sum(max(0, min(end, each["end"]) - max(start, each["start"])) for each in segments)
    return covered > max(0, end - start - _MOST_UNWRITTEN)


def _room(piece: Piece) -> int:
    return math.ceil(piece.samples / _GRID) * _GRID


def _moved(timed: dict[str, Any], piece: Piece, offset: int) -> dict[str, Any]:
    """A segment or a word."""
    samples = {edge: timed[edge] * SAMPLE_RATE - offset for edge in ("start", "end")}
    moved = timed | {
        edge: round((piece.start + min(at, piece.samples)) / SAMPLE_RATE, 3)
        for edge, at in samples.items()
    }
    if "words" in timed:
        moved["words"] = [_moved(word, piece, offset) for word in timed["words"]]
    return moved
