"""Pieces of a recording that share a window."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.audio.mel import log_mel
from whisper_ray.tasks.speech.decoding.packing import packs_of
from whisper_ray.tasks.speech.decoding.pieces import Piece

FRAME, SECOND, WINDOW = 512, 16_000, 480_000


def piece(start, seconds, chance=1.0):
    samples = round(seconds * SECOND)
    return Piece(start * SECOND, samples, np.full(-(-samples // FRAME), chance))


def segment(start, end, **more):
    return {"start": start, "end": end, **more}


@given(st.lists(st.tuples(st.floats(0.3, 30), st.sampled_from([0.6, 1.0])), max_size=20))
def test_a_pack_fits_its_window_and_holds_only_sure_speech(kinds):
    pieces = [piece(40 * at, *kind) for at, kind in enumerate(kinds)]
    packs = packs_of(pieces, WINDOW)
    rows = [row for pack in packs for row in pack.rows]
    assert rows == sorted(set(rows)) and all(kinds[row][1] == 1 for row in rows)
    for pack in packs:
        assert len(pack.rows) > 1 and pack.whole.samples <= WINDOW
        assert pack.whole.speech.sum() == sum(each.speech.sum() for each in pack.pieces)


def test_its_features_are_those_of_the_joined_sound():
    tone = np.pad(np.sin(np.arange(SECOND // 2) / 3), SECOND // 4).astype(np.float32)
    each = torch.tensor(np.stack([log_mel(tone, 80, 3000)] * 3))
    (pack,) = packs_of([piece(0, 1), piece(9, 1, chance=0.6), piece(20, 1)], WINDOW)
    joined = np.concatenate([np.pad(tone, (0, 17_920 - SECOND)), tone])
    assert pack.features(each).numpy() == pytest.approx(log_mel(joined, 80, 3000), abs=1e-3)


def test_segments_go_back_to_their_pieces():
    (pack,) = packs_of([piece(0, 3.2), piece(100, 3.2)], WINDOW)
    word = segment(3.5, 4.0, word="b")
    heard = [segment(0.3, 3.2), segment(3.2, 5, words=[word]), segment(5, 6)]
    assert pack.share_out(heard) == {
        0: [segment(0.3, 3.2)],
        1: [segment(100, 101.8, words=[segment(100.3, 100.8, word="b")]), segment(101.8, 102.8)],
    }


@pytest.mark.parametrize(
    ("middle", "kept"),
    [
        ([(6.4, 9.6), (9.6, 12.8)], [0, 1, 2, 3, 4]),
        ([(6.4, 10), (10, 12.8)], [0, 1, 4]),  # one reaches across a pause
        ([(9.6, 12.8)], [0, 4]),  # the words of a piece that got none may be a neighbour's
        ([(8, 9.6), (9.6, 12.8)], [0, 4]),  # half of its speech is unwritten
    ],
)
def test_a_piece_whose_words_may_be_lost_or_anothers_is_left_out(middle, kept):
    (pack,) = packs_of([piece(100 * at, 3.2) for at in range(5)], WINDOW)
    times = [(0, 3.2), (3.2, 6.4), *middle, (12.8, 16)]
    assert list(pack.share_out([segment(*each) for each in times])) == kept
