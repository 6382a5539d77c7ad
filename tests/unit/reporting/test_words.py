"""How a wrong answer is described."""

import pytest

from whisper_ray.reporting import words


@pytest.mark.parametrize(
    ("target", "written", "fault"),
    [
        ("go home", "go " + "ha" * 20, "looping"),
        ("no no no no no no no no no", "no no no no no no no no no", None),
        ("go home", "go home and thanks for watching this video", "invented"),
        ("", "hello", "invented"),
        ("the cat sat on the mat", "a bat spat in a hat", None),
    ],
)
def test_loops_and_inventions_are_told_from_mistakes(target, written, fault):
    assert words.fault_of(target.split(), written.split(), is_literal=True) == fault


def test_confusions_count_rows():
    pairs = [("a keel b", "a kill b"), ("keel keel", "kill kill"), ("a bobstay", "a bob stay")]
    found = words.confusions([(a.split(), b.split()) for a, b in pairs], 9)
    assert found == [("keel", "kill", 2), ("bobstay", "bob stay", 1)]
