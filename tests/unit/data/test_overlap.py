"""No score comes from a row that was trained on, however the two splits name it."""

import shutil
import tarfile

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import whisper_ray
from tests.support import demo_clips, sentence_pairs, write_rows
from whisper_ray import audio
from whisper_ray.errors import UserError

CLIPS = demo_clips(12)


def kept(train, held_out, *words):
    report = whisper_ray.check(*words, data={"train": train, "eval": held_out})
    return report["kept"], report["eval"]["kept"]


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus/clips").mkdir(parents=True)
    for number, clip in enumerate(CLIPS):
        shutil.copy(clip["path"], tmp_path / f"corpus/clips/{number}.opus")
    rows = [clip | {"path": f"clips/{number}.opus"} for number, clip in enumerate(CLIPS)]
    return write_rows(tmp_path / "corpus/metadata.jsonl", rows)


@pytest.mark.parametrize(
    "name", ["clips/0.opus", "./clips/0.opus", "../corpus/clips/0.opus", "link.opus", "copy.opus"]
)
def test_a_clip_is_itself_under_any_name(corpus, name):
    (corpus.parent / "link.opus").symlink_to("clips/0.opus")
    shutil.copy(CLIPS[0]["path"], corpus.parent / "copy.opus")
    rows = [{"path": name, "text": "Other words."}, *demo_clips(1, "eval")]
    held_out = write_rows(corpus.parent / "eval.jsonl", rows)
    assert kept(corpus, held_out) == kept(corpus, held_out, "data.drop_overlap=text") == (11, 2)
    assert kept(corpus, held_out, "data.drop_overlap=[]") == (12, 2)


def test_a_clip_is_itself_in_another_container_or_encoding(corpus, tmp_path):
    soundfile.write(tmp_path / "a.mp3", 0.5 * audio.load(CLIPS[0]["path"]), 16_000)
    soundfile.write(tmp_path / "b.wav", audio.load(CLIPS[1]["path"])[::-1], 16_000)  # another take
    rows = [CLIPS[0] | {"path": "a.mp3"}, CLIPS[1] | {"path": "b.wav"}]
    report = whisper_ray.check(
        data={"train": corpus, "eval": write_rows(tmp_path / "a.jsonl", rows)}
    )
    assert [(reject["line"], reject["reason"]) for reject in report["rejects"]] == [(1, "overlap")]
    (tmp_path / "x.txt").write_text("Other words.")
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(CLIPS[2]["path"], "x.opus")
        tar.add(tmp_path / "x.txt", "x.txt")
    assert kept(corpus, tmp_path / "shard.tar") == (11, 1)


def test_segments_overlap_in_time_and_not_by_their_padding(tmp_path):
    soundfile.write(tmp_path / "talk.wav", np.random.RandomState(0).rand(320_000) - 0.5, 16_000)

    def table(name, *times):
        rows = [{"path": "talk.wav", "text": f"{name} {a}", "start": a, "end": b} for a, b in times]
        return write_rows(tmp_path / f"{name}.jsonl", rows)

    assert kept(table("a", (0, 5), (5, 10), (10, 15)), table("b", (3, 5.2), (14.8, 20))) == (2, 2)


def test_one_table_as_both_splits_is_divided(corpus):
    report = whisper_ray.check(data={"train": corpus.parent, "eval": corpus.parent})
    assert (report["kept"], report["eval"]["kept"]) == (11, 1)
    assert "is held out" in report["eval"]["notes"][0]
    assert "shared_audio" not in [finding["kind"] for finding in report["eval"]["findings"]]
    one = write_rows(corpus.parent / "one.jsonl", CLIPS[:1])
    assert kept(one, corpus) == (1, 11)  # there would be nothing to train on
    with pytest.raises(UserError, match="too few recordings"):
        kept(one, one)


def test_a_source_is_itself_however_it_is_spaced_or_composed(tmp_path):
    train = [*sentence_pairs(3), {"source": "caf\u00e9 noir", "target": "coffee"}]
    held_out = [{"source": "cafe\u0301  noir", "target": "black coffee"}]
    tables = (write_rows(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate((train, held_out)))
    assert kept(*tables) == (3, 1)


def test_a_document_stays_in_the_index_though_a_query_repeats_it(tmp_path):
    def table(name, *rows):
        return write_rows(tmp_path / name, [{"text_id": n, "text": text} for n, text in rows])

    train = table("a.jsonl", (1, "oak"), (1, "which wood?"), (2, "tar"))
    assert kept(train, table("b.jsonl", (1, "which wood?"), (2, "tar"))) == (2, 1)


SPANS = st.lists(
    st.tuples(st.integers(-1, 1), st.integers(0, 9), st.integers(1, 4), st.integers(-1, 1))
)


@given(SPANS, SPANS)
def test_spans_overlap_as_a_plain_comparison_says(ours, theirs):
    from whisper_ray.data.overlap import SPAN, overlapping

    def spans(rows):
        return np.array([(d, 16_000 * a, 16_000 * (a + n), c) for d, a, n, c in rows], SPAN)

    expected = [
        any(
            d == e and a < b + m and b < a + n and (c == k or -1 in (c, k)) for e, b, m, k in theirs
        )
        for d, a, n, c in ours
    ]
    assert overlapping(spans(ours), spans(theirs)).tolist() == expected


def test_one_table_is_divided_though_the_splits_reject_other_rows(corpus):
    seconds = sorted(len(audio.load(clip["path"])) / 16_000 for clip in CLIPS)
    limit = (seconds[7] + seconds[8]) / 2
    assert sum(counts := kept(corpus, corpus, f"data.max_seconds={limit}")) == 8
    assert 0 < counts[1] < 4


def test_sounds_are_compared_once(tmp_path, monkeypatch):
    def corpus_of(name, seed):
        for n in range(40):
            noise = np.random.RandomState(seed * n).uniform(-0.3, 0.3, 16_000)  # the first is alike
            soundfile.write(tmp_path / f"{name}{n}.wav", noise * (0.5 if seed == 41 else 1), 16_000)
        rows = [{"path": f"{name}{n}.wav", "text": f"Line {n}."} for n in range(40)]
        return write_rows(tmp_path / f"{name}.jsonl", rows)

    corpora = corpus_of("a", 1), corpus_of("b", 41)
    assert kept(*corpora) == (39, 40)
    monkeypatch.setattr("whisper_ray.data.overlap._sound", pytest.fail)
    assert kept(*corpora) == (39, 40)
