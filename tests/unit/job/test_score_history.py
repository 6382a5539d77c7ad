"""Which evaluation is best, and when patience ends."""

import math

import pytest

from whisper_ray.job.score_history import ScoreHistory


@pytest.mark.parametrize(
    ("metric", "scores", "best", "stops"),
    [
        ("wer", [0.2, 0.6], 1, False),
        ("wer", [0.2, 0.6, 0.4], 1, True),
        ("chrf", [10, 30, 20], 2, False),
        ("hits_at_10", [0, 0, 0], 3, True),
        ("loss", [math.nan, 3, None], 2, False),
    ],
)
def test_the_best_evaluation_and_the_end_of_patience(metric, scores, best, stops):
    history = ScoreHistory(metric, patience=2)
    for step, score in enumerate(scores, 1):
        history = history.with_scores(step, {metric: score})
    assert (history.best, history.out_of_patience) == (best, stops)
