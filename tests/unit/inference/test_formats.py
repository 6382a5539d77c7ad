"""Predictions as subtitles."""

from datetime import timedelta

import srt
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.inference import formats


@given(st.lists(st.tuples(st.integers(0, 10**8), st.text("a 1\n->,:", min_size=1)), max_size=4))
def test_any_text_stays_inside_its_cue(cues):
    segments = [{"start": ms / 1000, "end": ms / 1000 + 1, "text": f"x{text}"} for ms, text in cues]
    parsed = srt.parse(formats.render([{"segments": segments}], "srt"))
    assert [cue.start for cue in parsed] == [timedelta(milliseconds=ms) for ms, _ in cues]
