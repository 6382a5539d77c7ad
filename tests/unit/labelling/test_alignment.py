"""Alignment with no model: a made listener mishears a known text at a known rate."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import demo_clips
from whisper_ray.labelling.anchors import bands
from whisper_ray.labelling.segments import (
    Limits,
    aligned_segments,
    transcribed_segments,
    with_margins,
)
from whisper_ray.labelling.transcript import Break, Transcript, letters_of
from whisper_ray.labelling.utterances import Utterance, utterances_in

LIMITS = Limits(30, lambda text: True)
SENTENCES = list(dict.fromkeys(clip["text"] for clip in demo_clips(192)))


def heard(sentences, wrong=0.0, pause=1.0, seed=0):
    """One utterance for each, at 14 letters a second."""
    random, utterances, at = np.random.RandomState(seed), [], 0.0
    for sentence in sentences:
        letters = [
            chr(97 + random.randint(26)) if c.isalpha() and random.random_sample() < wrong else c
            for c in sentence
        ]
        words = [{"word": word, "confidence": 0.9} for word in "".join(letters).split()]
        utterances.append(Utterance(at, end := at + len(sentence) / 14, True, words))
        at = end + pause
    return utterances


def kept(utterances, text, limits=LIMITS):
    segments = aligned_segments(utterances, Transcript.of(text, "en"), "en", limits)
    return [segment for segment in segments if not segment.reason]


def spoken_in(segment, utterances, sentences):
    inside = zip(utterances, sentences, strict=True)
    return " ".join(text for u, text in inside if segment.start <= u.start < segment.end)


@pytest.mark.parametrize("wrong", [0, 0.35])
@pytest.mark.parametrize("joint", ["\n", " "])
def test_what_was_never_spoken_or_never_written_shifts_nothing(wrong, joint):
    spoken, lines = SENTENCES[:60], ["THE BOATYARD", " ".join(SENTENCES[100:130])]
    for number, sentence in enumerate(spoken):
        lines += [f"Chapter {number}."] * (number % 15 == 0) + ["MARGARET:"] * (number % 7 == 3)
        lines += [SENTENCES[number + 130]] * (number % 10 == 4) + [sentence] * (number % 10 != 8)
    utterances = heard(spoken, wrong)
    segments = kept(utterances, joint.join(lines))
    assert [s.text for s in segments] == [spoken_in(s, utterances, spoken) for s in segments]
    assert len(segments) >= 48  # of the 54 that are written


def test_another_recordings_transcript_gives_almost_nothing():
    text = " ".join(reversed(" ".join(SENTENCES[60:120]).split()))
    assert len(kept(heard(SENTENCES[:60]), text)) <= 1


def test_a_text_that_repeats_is_followed_in_order():
    sentences = SENTENCES[:20] * 12
    segments = kept(heard(sentences, 0.1), "\n".join(sentences))
    assert [segment.text for segment in segments] == sentences
    assert all(a.places[1] == b.places[0] for a, b in pairwise(segments))


def test_the_search_stays_narrow_however_long_the_recording():
    letters = [letters_of(sentence, "en") for sentence in SENTENCES] * 4
    first, last = bands(letters, "".join(letters)).T
    starts = np.cumsum([0, *map(len, letters)])
    assert (first <= starts[:-1]).all() and (starts[1:] <= last).all() and max(last - first) < 800


def test_speech_with_short_pauses_is_cut_to_fit_in_time_and_in_text():
    sentences = [s.lower().rstrip(".?") for s in SENTENCES[:40]]
    utterances = heard(sentences, pause=0.2)
    for limits in (LIMITS, Limits(30, lambda text: len(text) < 120)):
        segments = with_margins(kept(utterances, " ".join(sentences), limits), utterances[-1].end)
        assert " ".join(segment.text for segment in segments) == " ".join(sentences)
        assert all(s.end - s.start <= 30 and limits.holds_text(s.text) for s in segments)
        assert all(a.end <= b.start for a, b in pairwise(segments))


def test_speech_that_the_model_passed_over_is_left_out_with_its_words():
    utterances = heard(SENTENCES[:9])
    utterances[4].words = []
    assert [s.text for s in kept(utterances, "\n".join(SENTENCES[:9]))] in (
        SENTENCES[:9],
        SENTENCES[:4] + SENTENCES[5:9],
    )


def test_the_models_own_labels_score_nothing_where_speech_is_in_doubt():
    utterances = heard(SENTENCES[:3])
    utterances[1].is_sure = False
    segments = transcribed_segments(utterances, LIMITS)
    assert [(s.text, s.score) for s in segments] == [
        (text, pytest.approx(score)) for text, score in zip(SENTENCES, (0.9, 0, 0.9), strict=False)
    ]


def test_a_click_is_no_utterance_and_a_brief_closure_no_pause():
    regions = [(0, 1, True), (1.05, 2, False), (3, 3.2, True), (5, 6, True)]
    found = utterances_in(regions, [{"word": "a", "start": 1.2, "end": 1.4}], longest=30)
    assert [(u.start, u.end, len(u.words)) for u in found] == [(0, 2, 1), (5, 6, 0)]


@pytest.mark.parametrize(
    ("text", "breaks"),
    [
        ("One, two. Three\nfour five", [Break.CLAUSE, Break.SENTENCE, Break.LINE, Break.NONE]),
        ("Mr. Li came", [Break.CLAUSE, Break.NONE]),
        ("ANN: « Oui ! » [laughs] ok", [Break.SENTENCE, Break.SENTENCE, Break.SENTENCE]),
        ("你好。再见", [Break.NONE, Break.SENTENCE, Break.NONE]),
    ],
)
def test_breaks_are_read_as_people_write_them(text, breaks):
    transcript = Transcript.of(text, None)
    assert transcript.breaks[1:-1].tolist() == breaks
    assert transcript.between(0, len(transcript)) == " ".join(text.split())


@given(
    st.text("ab .,\n-«»好ا\u0301\u200c", max_size=40),
    st.lists(st.text("ab好", max_size=5), max_size=4),
)
def test_any_transcript_is_cut_into_its_own_text_in_order(text, words):
    transcript = Transcript.of(text, None)
    assert all(a[1] <= b[0] for a, b in pairwise(transcript.spans))
    utterances = [
        Utterance(2 * n, 2 * n + 1, True, [{"word": word}]) for n, word in enumerate(words)
    ]
    found = aligned_segments(utterances, transcript, None, LIMITS)
    assert all(segment.text in " ".join(text.split()) for segment in found)
    assert sum(segment.speech for segment in found) == len(words)
