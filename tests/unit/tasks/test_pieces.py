"""How a recording is cut for decoding, and how its text is put together again."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import demo_clips
from whisper_ray import audio
from whisper_ray.tasks.speech.decoding.pieces import Piece, cut_at_pauses
from whisper_ray.tasks.speech.decoding.segments import NO_SPEECH_FOUND, joined, transcript_of
from whisper_ray.tasks.speech.skills.sounds import made_sound

FRAME, SECOND, WINDOW = 512, 16_000, 480_000
turns = st.lists(st.tuples(st.integers(1, 300), st.integers(4, 2500)), min_size=1, max_size=8)


@given(turns, st.integers(0, FRAME - 1))
def test_pieces_hold_all_the_speech_once_and_no_long_pause(turns, short):
    speech = np.concatenate([[0.0] * pause + [1.0] * spoken for pause, spoken in turns])
    sound = np.repeat(speech, FRAME)[: len(speech) * FRAME - short].astype(np.float32)
    pieces = cut_at_pauses(sound, Piece(7, len(sound), speech), WINDOW)
    assert all(0 < piece.samples <= WINDOW for piece in pieces)
    assert all(a.start + a.samples <= b.start for a, b in pairwise(pieces))
    own = [sound[piece.start - 7 :][: piece.samples] for piece in pieces]
    assert sum(map(np.count_nonzero, own)) == np.count_nonzero(sound)
    assert all(np.diff(np.flatnonzero(each)).max(initial=0) <= 2.1 * SECOND for each in own)
    assert all(piece.regions for piece in pieces)


@pytest.mark.parametrize("uses_vad", [True, False])
def test_unbroken_talk_is_cut_between_sentences(uses_vad):
    clips = [np.pad(audio.load(clip["path"]), (0, 3000)) for clip in demo_clips(14)]
    sound = np.concatenate(clips)
    first, second = cut_at_pauses(sound, Piece.of(sound, uses_vad), WINDOW)
    assert first.start < SECOND and second.start + second.samples > len(sound) - SECOND
    assert np.abs(sound[second.start - 800 : second.start + 800]).max() < 0.02


def test_a_cut_leaves_no_sliver():
    sound = np.pad(np.random.RandomState(0).standard_normal(29 * SECOND), (0, SECOND + 1600))
    _, last = cut_at_pauses(sound, Piece.of(sound, uses_vad=False), WINDOW)
    assert last.samples >= 5 * SECOND


def test_the_detector_hears_quiet_speech_beside_loud_and_passes_over_noise():
    loud, quiet = (audio.load(clip["path"]) for clip in demo_clips(2))
    noise = 0.05 * made_sound(8 * SECOND, np.random.RandomState(0))
    sound = np.concatenate([loud, noise, np.zeros(4 * SECOND, np.float32), 0.003 * quiet])
    first, second = cut_at_pauses(sound, Piece.of(sound, uses_vad=True), WINDOW)
    assert first.start + first.samples < len(loud) + SECOND and first.is_sure and second.is_sure
    assert second.start == pytest.approx(len(sound) - len(quiet), abs=SECOND / 2)
    assert Piece.of(np.zeros(5 * SECOND, np.float32), uses_vad=True).regions == []


def part(language, *texts, **more):
    return transcript_of([{"text": text, "confidence": 0.5} for text in texts], language) | more


def test_stretches_join_with_spaces_only_in_a_script_that_has_them():
    whole = joined([part("en", "One.", "Two."), part(None), part("en", "Ja.", warning="Lost.")])
    assert (whole["text"], whole["language"], whole["warning"]) == ("One. Two. Ja.", "en", "Lost.")
    assert joined([part("zh", "你好。"), part("zh", "再见")])["text"] == "你好。再见"
    assert "taken for de and en" in joined([part("en", "Yes."), part("de", "Ja.")])["warning"]
    assert joined([part(None), part(None)])["warning"] == NO_SPEECH_FOUND
