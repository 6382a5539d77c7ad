import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.config import SpeechConfig
from whisper_ray.tasks.speech.windows import Capacity, arrange_windows

GERMAN = {"language": "de", "target": "words"}
clip = st.fixed_dictionaries(
    {
        "length": st.integers(1, 480_000) | st.integers(1, 80_000),
        "tokens": st.integers(1, 443) | st.integers(1, 40),
        "language": st.sampled_from(["de", "fr"]),
        "target": st.just("words"),
    }
)


@given(
    st.lists(clip, min_size=1, max_size=30),
    st.sampled_from(["pad", "pack", "trim"]),
    st.booleans() | st.integers(5, 29),
    st.integers(0, 99),
)
def test_every_clip_is_placed_once_within_whispers_limits(clips, layout, crop, seed):
    clips = [clip | {"line": line} for line, clip in enumerate(clips)]
    windows = arrange_windows(
        clips, SpeechConfig(layout=layout, crop=crop), Capacity(), np.random.RandomState(seed)
    )
    assert sorted(c["line"] for w in windows for c in w.examples) == list(range(len(clips)))
    for window in windows:
        ends = [
            start + c["length"] for start, c in zip(window.starts, window.examples, strict=True)
        ]
        assert all(end <= start for end, start in zip(ends, window.starts[1:], strict=False))
        assert ends[-1] <= window.source_length * 320 <= 480_000
        assert window.target_length <= 448
        assert len({c["language"] for c in window.examples}) == 1
        assert layout == "pack" or len(window.examples) == 1
        assert layout == "trim" or (layout == "pack" and crop) or window.source_length == 1500
        assert window.source_length == 1500 or not window.overhang
    assert layout == "trim" or any(window.source_length == 1500 for window in windows)


@given(st.lists(clip, min_size=1, max_size=40))
def test_packing_is_first_fit_with_the_longest_first(clips):
    """Stored runs depend on these very groups."""
    groups = []
    for clip in sorted(clips, key=lambda clip: -clip["length"]):
        alike = (group for group in groups if group[0]["language"] == clip["language"])
        if group := next((g for g in alike if Capacity().holds([*g, clip])), None):
            group.append(clip)
        else:
            groups.append([clip])
    windows = arrange_windows(clips, SpeechConfig(lone=0), Capacity(), np.random.RandomState(0))
    assert [set(map(id, w.examples)) for w in windows] == [set(map(id, g)) for g in groups]


def test_the_first_windows_stay_whole_and_the_rest_end_with_their_clips():
    def seconds(count, **settings):
        clips = [{"line": n, "length": 48_000, "tokens": 9} | GERMAN for n in range(count)]
        speech = SpeechConfig(**{"lone": 0, "crop": True} | settings)
        windows = arrange_windows(clips, speech, Capacity(), np.random.RandomState(0))
        return [window.source_length / 50 for window in windows]

    assert seconds(2) == [30]
    assert seconds(22) == [30, 30, 7]
    assert seconds(19) == [30, 30]
    assert seconds(23, lone=1) == [30, 30, 30, 7]
    assert seconds(22, crop=False) == [30, 30, 30]
    assert seconds(22, crop=15) == [30, 15, 15, 7]
    assert seconds(60, crop=15) == [30, 30, *[15] * 8]
    assert seconds(23, crop=15, lone=1) == [30, 30, 15, 15, 7]


def test_packing_shares_follow_their_settings():
    clips = [{"line": n, "length": 48_000, "tokens": 20} | GERMAN for n in range(16)]
    speech = SpeechConfig(layout="pack", timestamps=0.3, lone=0.2)
    updates = [
        arrange_windows(clips, speech, Capacity(), np.random.RandomState(n)) for n in range(500)
    ]
    assert {len(windows) for windows in updates} == {2, 3}
    assert 0.15 < np.mean([len(windows[0].examples) == 1 for windows in updates]) < 0.25
    assert 0.25 < np.mean([w.timestamps for windows in updates for w in windows]) < 0.35
