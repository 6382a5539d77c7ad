"""Several corpora, custom splits, the stored index and the audit."""

import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import whisper_ray
from tests.support import demo_clips, speech_index, write_rows, write_tone
from whisper_ray.config import DataConfig, load_config
from whisper_ray.data import mix
from whisper_ray.data.corpora import load_splits
from whisper_ray.data.index import Index
from whisper_ray.data.index_cache import cached_index
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.data.splits import first_alike, shared, split_off
from whisper_ray.errors import UserError
from whisper_ray.job.specs import task_spec
from whisper_ray.storage import read_json_lines
from whisper_ray.tasks import WithoutModel, task_of_corpus

CLIPS = [
    clip | {"speaker": f"s{n % 10}", "up_votes": n % 4, "down_votes": 1}
    for n, clip in enumerate(demo_clips(40))
]


def splits(*sources):
    config = load_config(*sources)
    return load_splits(WithoutModel(task_of_corpus(config.data), task_spec(config)), config.data)


def epoch(schedule, number):
    first = number * schedule.steps_per_epoch + 1
    return np.concatenate([schedule.examples(first + n) for n in range(schedule.steps_per_epoch)])


def test_tables_are_joined_filtered_and_kept_apart_from_evaluation(tmp_path):
    a, b = (
        write_rows(tmp_path / "a.jsonl", CLIPS[:20]),
        write_rows(tmp_path / "b.jsonl", CLIPS[16:]),
    )
    same_words = CLIPS[0] | {"text": CLIPS[3]["text"].upper() + "!"}
    held = write_rows(tmp_path / "held.jsonl", [same_words, CLIPS[38]])
    words = (f"data.train=[{a}, {b}]", f"data.eval={held}", "data.drop_overlap=audio,text")
    training, _ = splits(*words, "data.min_votes=1")
    reasons = Counter(reject.reason for reject in training.rejects)
    assert reasons == {"duplicate": 4, "votes": 20, "overlap": 2}
    kept = [clip["path"] for n, clip in enumerate(CLIPS) if n % 4 > 1 and n not in (3, 38)]
    assert training.table["audio"].to_pylist() == kept
    assert (str(b), 23) in {(reject.file, reject.line) for reject in training.rejects}
    training.require_usable(0)  # what was asked for is no fault
    assert splits(*words, "data.max_seconds=3")[0].column("length").max() <= 48_000


def test_a_held_out_share_has_its_own_speakers_and_follows_the_seed(tmp_path):
    words = (f"data.train={write_rows(tmp_path / 'a.jsonl', CLIPS)}", "data.eval_share=0.2")
    held = []
    for seed in (0, 0, 1):
        training, held_out = splits(*words, f"data.split_seed={seed}")
        held.append(set(held_out.table["speaker"].to_pylist()))
        assert (len(training), len(held_out)) == (32, 8)
        assert held[-1].isdisjoint(training.table["speaker"].to_pylist())
    assert held[0] == held[1] != held[2]
    write_rows(tmp_path / "a.jsonl", [clip | {"speaker": "one"} for clip in CLIPS])
    with pytest.raises(UserError, match="has only one"):
        splits(*words)


def text_index(pairs):
    columns = {"source": [a for a, _ in pairs], "target": [b for _, b in pairs]}
    table = pa.table({name: pa.array(texts, pa.large_string()) for name, texts in columns.items()})
    return Index(Path(), table, [], "")


PAIRS = st.lists(st.tuples(st.text("aé|", max_size=2), st.text("aé|", max_size=1)), max_size=9)


@given(PAIRS, PAIRS)
def test_rows_are_compared_across_pieces(ours, theirs):
    with patch("whisper_ray.data.splits._PIECE_ROWS", 2):
        firsts = first_alike(text_index(ours), ["source", "target"])
        found = shared(text_index(ours), text_index(theirs), "source")
    assert firsts.tolist() == [ours.index(pair) for pair in ours]
    assert found.tolist() == [source in dict(theirs) for source, _ in ours]


def test_a_held_out_share_keeps_the_rows_that_stored_runs_have():
    index = text_index([(f"Grüße {n % 12}" + "!" * (n > 11), str(n)) for n in range(20)])
    _, held_out = split_off(index, 0.2, seed=3)
    assert held_out.table["target"].to_pylist() == ["4", "5", "16", "17"]


def test_a_small_corpus_is_not_lost_unnoticed_beside_a_large_one(tmp_path):
    lost = write_rows(tmp_path / "lost.jsonl", [{"path": "gone.wav", "text": "x"}])
    with pytest.raises(UserError, match=r"lost\.jsonl, line 1: gone\.wav is missing"):
        whisper_ray.check(data={"train": [write_rows(tmp_path / "a.jsonl", CLIPS), lost]})


def test_a_corpus_has_keys_of_its_own(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "data:\n  language: de\n  train:\n    - {path: /a, weight: 2, language: no}\n    - /b"
    )
    config = load_config(load_config(tmp_path / "job.yaml"))
    assert [(c.path, c.weight, own.language) for c, own in config.data.corpora("train")] == [
        ("/a", 2, "no"),
        ("/b", None, "de"),
    ]
    for word, message in {
        "data.train=[{path: a, wieght: 1}]": "Did you mean weight",
        "data.train=[{path: a, weight: 0}]": "weight: should be greater than 0",
        "data.train.split=test": "path: field required",
    }.items():
        with pytest.raises(UserError, match=message):
            load_config(word)


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=1, max_size=4))
def test_weights_are_shares_and_no_row_comes_twice_before_all_came_once(corpora):
    sizes, weights = zip(*corpora, strict=True)
    table = pa.table({"corpus": np.repeat(range(len(sizes)), sizes)})
    index = Index(Path(), table, [], "", weights=weights)
    rows = np.concatenate(
        [epoch(Schedule.of(index, ScheduleSpec(7, seed=1)), number) for number in range(5)]
    )
    counts = np.split(np.bincount(rows, minlength=len(index)), np.cumsum(sizes)[:-1])
    for own, weight in zip(counts, weights, strict=True):
        assert own.max() - own.min() <= 1
        assert abs(own.sum() / 5 - weight / sum(weights) * len(index)) <= 1


def test_blocks_are_shuffled_and_few_are_open_at_once():
    blocks = np.repeat(np.arange(40), 10)
    columns = {"audio": [f"{b // 8}.parquet" for b in blocks], "block": blocks % 8}
    table = pa.table(columns | {"size": np.full(400, mix.WINDOW_BYTES // 40)})
    orders = [
        epoch(Schedule.of(Index(Path(), table, [], ""), ScheduleSpec(16, seed=0)), number)
        for number in (0, 1)
    ]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(400))
    windows = [[set(blocks[part]) for part in np.split(order, 10)] for order in orders]
    assert {len(window) for window in windows[0]} == {4} and windows[0] != windows[1]
    assert len(set(blocks[orders[0][:10]])) > 1
    assert orders[0][:4].tolist() == [373, 38, 371, 245]  # stored runs depend on it


def test_an_index_is_reused_until_anything_in_it_changes(tmp_path):
    rows = [{"path": f"sound/{n}.wav", "text": "x"} for n in range(3)]
    write_tone(tmp_path / "sound/0.wav")
    (tmp_path / "sound/1.wav").write_text("not audio")
    table = write_rows(tmp_path / "a.jsonl", rows)
    for change, seconds in [
        (lambda: None, 1),
        (lambda: write_tone(tmp_path / "sound/0.wav", 2), 2),
        (lambda: write_tone(tmp_path / "sound/1.wav"), 3),
        (lambda: write_tone(tmp_path / "sound/2.wav"), 4),
        (lambda: write_rows(table, rows[1:]), 2),
    ]:
        change()
        built, reused = speech_index(table), speech_index(table)
        assert (built.facts["index_reused"], reused.facts["index_reused"]) == (False, True)
        assert reused.report() | built.facts == built.report()
        assert reused.table == built.table and built.hours == pytest.approx(seconds / 3600)


def test_a_new_index_is_held_in_its_file_and_not_in_memory(tmp_path):
    before = pa.total_allocated_bytes()
    index = cached_index(
        tmp_path, "train", DataConfig(), "", lambda: text_index([("a" * 2**22, "")])
    )
    assert pa.total_allocated_bytes() - before < 2**20 < index.table.nbytes


def test_a_full_disk_costs_the_stored_index_and_leaves_no_part_of_it(tmp_path, monkeypatch):
    def write_a_part(name, schema):
        Path(name).write_text("a part")
        raise OSError("No space left on device")

    monkeypatch.setenv("WHISPER_RAY_CACHE", str(tmp_path))
    monkeypatch.setattr(pa.ipc, "new_file", write_a_part)
    assert len(cached_index(tmp_path, "train", DataConfig(), "", lambda: text_index([("a", "b")])))
    assert not any((tmp_path / "indexes").iterdir())


def test_a_plain_corpus_keeps_the_fingerprint_that_stored_runs_have(tmp_path):
    write_tone(tmp_path / "a.wav")
    row = {"path": "a.wav", "text": "x", "speaker": "s", "offset": 0, "duration": 1}
    assert speech_index(write_rows(tmp_path / "a.jsonl", [row])).fingerprint == "65e365e6fb66ebdc"


def test_the_audit_finds_each_planted_fault_and_nothing_else(tmp_path):
    speech, rate = soundfile.read(CLIPS[0]["path"])
    soundfile.write(tmp_path / "silent.wav", 0 * speech, rate)
    soundfile.write(tmp_path / "loud.wav", np.clip(30 * speech, -1, 1), rate)
    soundfile.write(tmp_path / "cut.flac", speech, rate)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "cut.flac").read_bytes()[:9000])
    longest = max(CLIPS[30:39], key=lambda clip: soundfile.info(clip["path"]).duration)
    planted = [
        CLIPS[1],
        CLIPS[26] | {"text": CLIPS[26]["text"] * 5},
        longest | {"text": "Hm."},
        CLIPS[27] | {"text": CLIPS[27]["text"].upper()},
        CLIPS[28] | {"text": "Это совсем другой язык и алфавит."},
        *(CLIPS[0] | {"path": name} for name in ("silent.wav", "loud.wav", "cut.flac")),
    ]
    held = [
        CLIPS[2] | {"path": shutil.copy(CLIPS[2]["path"], tmp_path)},
        CLIPS[39] | {"speaker": "z"},
    ]
    data = {"train": write_rows(tmp_path / "a.jsonl", CLIPS[:26] + planted)}
    data["eval"] = write_rows(tmp_path / "b.jsonl", held)
    data["drop_overlap"] = []
    report = whisper_ray.check("check.deep=true", data=data, check={"to": tmp_path / "out"})
    found = read_json_lines(Path(report["findings_file"]))
    assert {(row["split"], row["line"], row["kind"]) for row in found} == {
        ("train", 27, "duplicate"),
        ("train", 27, "same_sound"),
        ("train", 28, "text_too_long_for_audio"),
        ("train", 29, "text_too_short_for_audio"),
        ("train", 30, "all_capitals"),
        ("train", 31, "unexpected_script"),
        ("train", 32, "silent"),
        ("train", 33, "clipped"),
        *(("eval", 1, f"shared_{kind}") for kind in ("audio", "sound", "text", "speaker")),
    }
    (reject,) = read_json_lines(Path(report["rejects_file"]))
    assert (reject["line"], reject["reason"], report["kept"]) == (34, "undecodable", 33)
    assert report["speakers"] == 10 and 0.4 < report["window_fill"] < 1
