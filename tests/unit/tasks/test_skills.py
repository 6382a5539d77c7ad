"""What training adds to its windows, from lengths and waveforms alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState

from tests.support import demo_clips
from whisper_ray import audio
from whisper_ray.audio.edges import sound_edges
from whisper_ray.config.schema import SkillsConfig, SpeechConfig
from whisper_ray.reporting import skills
from whisper_ray.tasks.specs import NO_SKILLS
from whisper_ray.tasks.speech.skills.additions import with_skills
from whisper_ray.tasks.speech.skills.placing import Speech, no_speech, place, with_noise
from whisper_ray.tasks.speech.windows import Capacity, arrange_windows

SECOND = 16_000
clips = st.lists(
    st.fixed_dictionaries(
        {
            "length": st.integers(1, 480_000) | st.integers(1, 80_000),
            "tokens": st.integers(1, 443) | st.integers(1, 40),
            "language": st.sampled_from(["de", "fr"]),
            "target": st.sampled_from(["", "a", "b", "c", "d"]),
        }
    ),
    min_size=1,
    max_size=30,
)


def arranged(clips, seed, skills, **speech):
    random = RandomState(seed)
    windows = arrange_windows(clips, SpeechConfig(**speech), Capacity(), random)
    return windows, with_skills(windows, skills, Capacity(), random)


@given(clips, st.booleans() | st.just(10), st.integers(0, 99))
def test_additions_move_no_clip_and_fit_the_decoder(clips, crop, seed):
    plain, windows = arranged(clips, seed, SkillsConfig(prompts=1), crop=crop)
    assert [w.examples for w in windows if w.examples] == [w.examples for w in plain]
    for window in windows:
        assert window.target_length <= 448 and sum(c["tokens"] for c in window.prompt) < 224
        assert window.prefix in {other.prefix for other in plain}
        assert len({bool(clip["target"]) for clip in window.examples}) <= 1
        for clip in window.prompt:
            assert clip["language"] == window.prefix[0] and clip["target"]
            assert clip["target"] not in {own["target"] for own in window.examples}
        assert crop or window.source_length == 1500
    assert arranged(clips, seed, NO_SKILLS, crop=crop)[1] == plain


def test_their_shares_follow_their_settings():
    clips = [{"length": 48_000, "tokens": 9, "language": "de", "target": str(n)} for n in range(40)]
    chosen = SkillsConfig(no_speech=0.2, prompts=0.4)
    windows = [w for seed in range(200) for w in arranged(clips, seed, chosen, crop=10)[1]]
    spoken = [window for window in windows if window.examples]
    assert (len(windows) - len(spoken)) / len(spoken) == pytest.approx(0.2, abs=0.02)
    assert np.mean([bool(window.prompt) for window in spoken]) == pytest.approx(0.4, abs=0.05)


def speech(number, before, length, after):
    """Each clip's speech has a value of its own, and its silence is just above zero."""
    sound = np.concatenate([np.full(before, 1e-3), np.full(length, number), np.full(after, 1e-3)])
    return Speech(sound.astype(np.float32), before, before + length)


edges = st.tuples(
    st.integers(0, 2 * SECOND), st.integers(1, 2 * SECOND), st.integers(0, 2 * SECOND)
)


@given(st.lists(edges, min_size=1, max_size=5), st.integers(0, 9 * SECOND), st.integers(0, 999))
def test_all_speech_is_placed_whole_and_where_its_span_says(edges, spare, seed):
    clips, random = [speech(n, *own) for n, own in enumerate(edges, 1)], RandomState(seed)
    samples = sum(len(clip.sound) for clip in clips) + spare * (seed % 2)
    may_shrink = seed % 3 == 0
    overhang = speech(9, 5000, 3 * SECOND, 5000) if seed % 3 == 1 else None
    placed = place(clips, overhang, samples, may_shrink, random)
    assert len(placed.sound) <= placed.samples <= samples
    assert may_shrink or placed.samples == samples
    for number, ((_, length, _), (start, end)) in enumerate(
        zip(edges, placed.spans, strict=True), 1
    ):
        assert end - start == length == np.sum(placed.sound == number)
        assert (placed.sound[start:end] == number).all()
    cut = np.flatnonzero(placed.sound == 9)
    assert placed.unfinished_at == (cut[0] if len(cut) else None)
    assert not len(cut) or (cut[-1] == samples - 1 and len(cut) < 3 * SECOND)


def test_pauses_are_of_many_lengths_and_a_cropped_window_sheds_its_silence():
    clips = [speech(n, SECOND, SECOND, SECOND) for n in (1, 2, 3)]
    whole = [place(clips, None, 30 * SECOND, False, RandomState(n)).spans for n in range(100)]
    pauses = [(spans[1][0] - spans[0][1]) / SECOND for spans in whole]
    assert min(pauses) < 0.3 and max(pauses) > 15
    assert 0.5 < np.mean([spans[0][0] < 1.2 * SECOND for spans in whole]) < 0.9
    assert place(clips, None, 9 * SECOND, True, RandomState(0)).samples <= 5 * SECOND


@settings(max_examples=25)
@given(st.integers(0, 2**31 - 1))
def test_made_sounds_are_finite_repeatable_and_leave_speech_audible(seed):
    first, again = (no_speech(2 * SECOND, RandomState(seed)).sound for _ in range(2))
    assert np.array_equal(first, again) and np.isfinite(first).all() and len(first) <= 2 * SECOND
    clean = place([speech(1, 0, SECOND, 0)], None, 4 * SECOND, False, RandomState(seed))
    noisy = with_noise(clean, RandomState(seed))
    heard = noisy.sound[slice(*clean.spans[0])]
    assert noisy.spans == clean.spans and heard.std() < 0.4 * heard.mean()


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.01, 0), (1, 0.002)])
def test_edges_are_the_speechs_whatever_the_level_the_noise_or_a_click(gain, noise):
    spoken = audio.load(demo_clips(1)[0]["path"])
    loud = np.flatnonzero(np.abs(spoken) > 0.03)
    sound = np.pad(spoken, (2 * SECOND, SECOND))
    sound[SECOND // 2 : SECOND // 2 + 200] = 0.5 * RandomState(0).standard_normal(200)
    sound = gain * (sound + noise * RandomState(1).standard_normal(len(sound)))
    found = np.array(sound_edges(sound.astype(np.float32))) - 2 * SECOND
    assert found == pytest.approx(loud[[0, -1]], abs=0.2 * SECOND)
    assert found[0] <= loud[0] + 320 and found[1] >= loud[-1] - 320


def test_a_distant_second_speaker_and_a_silent_clip_are_not_trimmed_away():
    near, far = (audio.load(clip["path"]) for clip in demo_clips(2))
    sound = np.concatenate([near, np.zeros(SECOND, np.float32), 0.04 * far])
    assert sound_edges(sound)[1] > len(sound) - SECOND
    for length in (1, 100, SECOND):
        assert sound_edges(np.zeros(length, np.float32)) == (0, length)


def test_only_a_clear_loss_of_skill_is_told_and_with_its_remedy():
    baseline = {"other_cer": 0.1, "language_detected": 1.0, "timestamp_error": 2.0, "clip_cer": 0.1}
    final = {"other_cer": 0.11, "language_detected": 0.5, "timestamp_error": 0.1, "clip_cer": 0.9}
    (told,) = skills.losses_in({"baseline": baseline, "final": final}, were_kept=True)
    assert "other languages detected): 100% before, and 50% after. Lower skills.blend" in told
    assert skills.losses_in(None, were_kept=True) == []
