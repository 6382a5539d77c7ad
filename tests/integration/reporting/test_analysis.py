from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sacrebleu
import scipy.stats

from tests.support import WHISPER, demo_clips, task_for
from whisper_ray.data.index import Index
from whisper_ray.metrics import generation_tallies
from whisper_ray.reporting.analysis import Analysis

TEXTS = [clip["text"] for clip in demo_clips(120)]


@pytest.fixture(scope="module")
def analyse(whisper):
    rows = [{"line": n, "id": str(n), "target": text} for n, text in enumerate(TEXTS)]
    about = [
        {"audio": "a", "length": 16_000 * (2 + n % 2 * 8), "speaker": "ab"[n < 20]}
        for n in range(120)
    ]
    index = Index(
        Path(), pa.Table.from_pylist([r | a for r, a in zip(rows, about, strict=True)]), [], ""
    )
    task = task_for(whisper)
    return lambda write: Analysis(task, index, [r | {"prediction": write(**r)} for r in rows])


def test_an_interval_is_scipys(analyse):
    analysis = analyse(lambda line, target, id: target[: len(target) - line % 13])
    expected = scipy.stats.bootstrap(
        tuple(analysis.tallies["cer"].rows.T),
        lambda errors, lengths, axis: errors.sum(axis) / lengths.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    assert analysis.intervals["cer"] == pytest.approx(list(expected), abs=0.003)


def test_pairing_sees_a_small_steady_gain_that_two_intervals_hide(analyse):
    better, worse = (analyse(lambda line, target, id, n=n: target[n + line % 30 :]) for n in (0, 1))
    assert better.intervals["cer"][1] > worse.intervals["cer"][0]
    pairs = [(better, worse), (worse, better), (worse, worse)]
    verdicts = [a.differences_from(b)["cer"]["verdict"] for a, b in pairs]
    assert verdicts == ["better", "worse", "not clearly different"]


def test_a_breakdown_puts_the_errors_where_they_are(analyse):
    summary = analyse(lambda line, target, id: "thank you " * 9 if line < 20 else target).summary()
    speakers = [
        (g["name"], g["examples"], g["metrics"]["wer"] > 0) for g in summary["by"]["speaker"]
    ]
    assert speakers == [("b", 20, True), ("a", 100, False)]
    assert [group["name"] for group in summary["by"]["length"]] == ["0-3 s", "6-12 s"]
    assert (summary["looping"], summary["invented"], "language" in summary["by"]) == (20, 0, False)


def test_any_sample_of_a_tally_is_sacrebleus_score_of_it():
    written, rows = [text[: 10 + n % 30] for n, text in enumerate(TEXTS)], np.arange(0, 120, 7)
    tallies, sample = generation_tallies(TEXTS, written), (written[::7], [TEXTS[::7]])
    assert tallies["bleu"].score(rows) == pytest.approx(sacrebleu.corpus_bleu(*sample).score)
    assert tallies["chrf"].score(rows) == pytest.approx(sacrebleu.corpus_chrf(*sample).score)


def test_the_english_normaliser_is_whispers():
    pair = (
        ["Mr. Smith won't pay twenty dollars for colour"],
        ["mister smith will not pay $20 for color"],
    )
    assert task_for(WHISPER, "eval.normaliser=english").score(*pair)["wer"] == 0
    assert task_for(WHISPER).score(*pair)["wer"] > 0.5
