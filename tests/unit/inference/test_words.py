from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.inference.formats import render
from whisper_ray.inference.subtitles import cut_into_cues
from whisper_ray.tasks.speech.decoding.words import warp


@pytest.mark.parametrize("seed", range(8))
def test_the_warp_is_the_best_of_all_paths(seed):
    attention = np.random.RandomState(seed).normal(size=(4, 7))

    def best_with(starts):
        """A row ends just before the next begins, or shares that column with it."""
        total = attention[-1, starts[-1] :].sum()
        for row, (start, following) in enumerate(pairwise(starts)):
            shared = attention[row, following]
            total += attention[row, start:following].sum()
            total += max(shared, 0) if following > start else shared
        return total

    every = [(0, *rest) for rest in combinations_with_replacement(range(7), 3)]
    assert warp(attention) == list(max(every, key=best_with))


@given(st.lists(st.tuples(st.text("ab,", min_size=1, max_size=12), st.floats(0, 1.5)), min_size=1))
def test_cues_keep_every_word_within_their_limits(drawn):
    words, at = [], 0.0
    for word, pause in drawn:
        words.append(
            {"word": word, "start": round(at + pause, 3), "end": (at := round(at + pause + 0.3, 3))}
        )
    cues = cut_into_cues([{"words": words}], line_length=20, seconds=4)
    assert " ".join(line for cue in cues for line in cue["lines"]).split() == [w for w, _ in drawn]
    assert all(len(cue["lines"]) <= 2 and max(map(len, cue["lines"])) <= 20 for cue in cues)
    assert all(0 < cue["end"] - cue["start"] <= 4.001 for cue in cues)
    assert all(a["end"] <= b["start"] for a, b in pairwise(cues))


def test_a_cue_is_written_on_its_two_lines():
    row = {"segments": [], "cues": [{"start": 0, "end": 1, "lines": ["a --> b", "c"]}]}
    assert render([row], "srt") == "1\n00:00:00,000 --> 00:00:01,000\na -> b\nc\n"
