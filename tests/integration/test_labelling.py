"""`label`, `check.labels` and word times, with the real whisper-tiny on joined clips."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import whisper_ray
from tests.support import WHISPER, demo_clips, task_for, training_without_ray, write_rows
from whisper_ray import UserError, audio
from whisper_ray.audio.edges import sound_edges
from whisper_ray.config import load_config
from whisper_ray.data.corpora import load_splits
from whisper_ray.data.index import Index
from whisper_ray.data.rows import Clip
from whisper_ray.labelling.network import ListeningNetwork
from whisper_ray.storage import read_json_lines
from whisper_ray.tasks.speech.decoding import stretches
from whisper_ray.tasks.speech.long_rows import _Segments

CLIPS = demo_clips(11)
UNWRITTEN = 4
TEXTS = [clip["text"] for at, clip in enumerate(CLIPS) if at != UNWRITTEN]
ADDED = "<b>Nobody ever said this sentence aloud.</b>"


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """The recording, and the seconds at which each clip's speech begins and ends."""
    folder, sounds, edges = tmp_path_factory.mktemp("talks"), [], []
    for clip in CLIPS:
        at, sound = sum(map(len, sounds)), audio.load(clip["path"])
        edges.append((at + np.array(sound_edges(sound))) / audio.SAMPLE_RATE)
        sounds += [sound, np.zeros(12_000, np.float32)]
    soundfile.write(folder / "talk.flac", np.concatenate(sounds), audio.SAMPLE_RATE)
    lines = ["CHAPTER ONE", "", *TEXTS[:7], ADDED, "ANNE: " + TEXTS[7], *TEXTS[8:]]
    (folder / "talk.txt").write_text("\r\n".join(lines), encoding="utf-16")
    return folder / "talk.flac", edges


@pytest.fixture(scope="module")
def labelled(talk, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "local")
        settings = {
            "model": WHISPER,
            "output": tmp_path_factory.mktemp("labels"),
            "data.language": "en",
        }
        return whisper_ray.label(talk[0].parent, settings)


def with_what_was_heard(labelled, folder, monkeypatch):
    shutil.copytree(Path(labelled.manifest).parent / "heard", folder / "heard")
    (folder / "heard/label.json").unlink()
    monkeypatch.setattr(ListeningNetwork, "infer", lambda *_: pytest.fail("it listened again"))
    return {"model": WHISPER, "output": folder, "data.language": "en"}


def test_a_transcript_is_cut_at_the_speech_and_the_rest_is_counted(talk, labelled):
    rows, (recording, edges) = read_json_lines(Path(labelled.manifest)), talk
    assert [row["text"] for row in rows] == TEXTS and {row["audio"] for row in rows} == {
        str(recording)
    }
    times = np.array([(row["start"], row["end"]) for row in rows])
    assert np.abs(times - np.delete(edges, UNWRITTEN, 0)).max() < 0.35
    assert np.diff([row["cue_number"] for row in rows]).tolist() == [1, 1, 1, 2, 1, 1, 1, 1, 1]
    left_out = [
        (row["reason"], row["text"]) for row in read_json_lines(Path(labelled.left_out_file))
    ]
    assert left_out == [
        ("not_written", ""),
        ("not_spoken", "CHAPTER ONE"),
        ("not_spoken", f"{ADDED} ANNE:"),
    ]
    assert labelled.words_in - labelled.words_kept == labelled.words_not_spoken == 9
    page = Path(labelled.report).read_text()
    assert "<audio" in page and "&lt;b&gt;Nobody" in page and "<b>" not in page


def test_late_subtitles_are_mended_with_no_second_hearing(talk, labelled, tmp_path, monkeypatch):
    shutil.copy(talk[0], tmp_path / "moved.flac")
    cues = (
        f"00:00:{5 * n + 7:02},000 --> 00:00:{5 * n + 9:02},000\n{text}\n"
        for n, text in enumerate(TEXTS)
    )
    (tmp_path / "moved.srt").write_text("\n".join(cues))
    settings = with_what_was_heard(labelled, tmp_path / "out", monkeypatch)
    result = whisper_ray.label(tmp_path / "moved.flac", settings)
    ours, before = (read_json_lines(Path(each.manifest)) for each in (result, labelled))
    assert [(r["start"], r["text"]) for r in ours] == [(r["start"], r["text"]) for r in before]
    with pytest.raises(UserError, match="a change in the input"):
        whisper_ray.label(talk[0], settings)
    Path(result.manifest).write_text("corrected")
    with pytest.raises(UserError, match="has been edited"):
        whisper_ray.label(tmp_path / "moved.flac", settings)


def test_the_models_own_labels_are_marked_and_never_scored(talk, labelled, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    shutil.copy(talk[0], tmp_path / "in")
    with pytest.raises(UserError, match="whisper-ray label"):
        whisper_ray.check(data={"train": tmp_path / "in"})
    settings = with_what_was_heard(labelled, tmp_path / "out", monkeypatch)
    result = whisper_ray.label(tmp_path / "in", settings)
    rows = read_json_lines(Path(result.manifest))
    assert 0 < len(rows) == result.model_labelled < len(CLIPS)
    assert all(row["model_labelled"] and row["score"] >= result.min_score - 0.005 for row in rows)
    for split in ({"eval": result.manifest}, {"train": result.manifest, "eval_share": 0.3}):
        with pytest.raises(UserError, match="is model-labelled"):
            whisper_ray.check(data=split)
    assert whisper_ray.check(
        data={"eval": result.manifest, "score_model_labels": True}
    ).kept == len(rows)


def test_a_stopped_labelling_goes_on_to_the_same_manifest(whisper, talk, tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_SAMPLES", 20 * audio.SAMPLE_RATE)
    table = write_rows(tmp_path / "a.jsonl", [{"audio": str(talk[0]), "language": "en"}])
    settings, infer, calls = (
        {"model": whisper, "label.min_score": 0, "eval.max_tokens": 6},
        ListeningNetwork.infer,
        [],
    )
    unbroken = whisper_ray.label(table, settings, output=tmp_path / "a")

    def stop_in_the_second_part(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return infer(*arguments)

    monkeypatch.setattr(ListeningNetwork, "infer", stop_in_the_second_part)
    with pytest.raises(whisper_ray.Interrupted):
        whisper_ray.label(table, settings, output=tmp_path / "b")
    resumed = whisper_ray.label(table, settings, output=tmp_path / "b")
    assert (
        Path(resumed.manifest).read_text() == Path(unbroken.manifest).read_text()
        and len(calls) == 3
    )


def test_train_aligns_long_rows_first_and_keeps_their_manifest(
    whisper, talk, labelled, tmp_path, monkeypatch
):
    training_without_ray(monkeypatch)
    rows = [
        {"audio": str(talk[0]), "text": "\n".join(TEXTS)},
        {"audio": demo_clips(20)[-1]["path"], "text": "Short."},
    ]
    data = {"train": write_rows(tmp_path / "a.jsonl", rows), "language": "en"}
    assert whisper_ray.check(data=data).rejected == {"to_align": 1}
    assert whisper_ray.plan(model=whisper, data=data).lengths_from == "worst case"
    with_what_was_heard(labelled, tmp_path / "run/prepared", monkeypatch)
    settings = {
        "model": whisper,
        "label.model": WHISPER,
        "output": tmp_path / "run",
        "skills.probe": False,
    }
    result = whisper_ray.train(settings, "train.epochs=1", "data.long_form=0", data=data)
    (manifest,) = tmp_path.glob("run/prepared/*/manifest.jsonl")
    assert (result.examples_seen, result.rejected, len(read_json_lines(manifest))) == (11, 0, 10)
    assert whisper_ray.train(tmp_path / "run/config.yaml") == result
    with pytest.raises(UserError, match="Whisper's window is 30 s"):
        whisper_ray.train(settings, "speech.align=false", "overwrite=true", data=data)


def test_neighbours_are_trained_as_they_were_spoken_after_their_true_text(whisper, labelled):
    settings = {"data": {"train": labelled.manifest, "long_form": 1}, "skills.prompts": 1}
    task = task_for(whisper, settings)
    index, _ = load_splits(task, load_config(settings).data)
    rows, clips = read_json_lines(Path(labelled.manifest)), index.table.to_pylist()
    assert [clip["target"] for clip in clips] == [
        " ".join(TEXTS[:UNWRITTEN]),
        " ".join(TEXTS[UNWRITTEN:]),
    ]
    starts = [
        (clip["start"] + cue["start"]) / audio.SAMPLE_RATE for clip in clips for cue in clip["cues"]
    ]
    assert starts == pytest.approx([row["start"] for row in rows], abs=1e-3)

    settings["data"]["long_form"] = 0
    index, _ = load_splits(task, load_config(settings).data)
    for at, before in ((2, TEXTS[:2]), (UNWRITTEN, [])):  # the unwritten speech breaks the chain
        window, *_ = task.arrange(index.examples([at]), np.random.RandomState(0))
        assert [said["target"] for said in window.prompt] == before


def test_wrong_transcripts_are_ranked_first_and_can_be_left_out(tmp_path):
    rows = demo_clips(10)
    rows[1]["text"], rows[6]["text"] = rows[6]["text"], rows[1]["text"]
    rows[3]["text"] = " ".join(rows[3]["text"].split()[:3])
    data = {"train": write_rows(tmp_path / "a.jsonl", rows), "language": "en"}
    result = whisper_ray.check(
        model=WHISPER, data=data, check={"labels": True, "to": tmp_path / "audit"}
    )
    assert {row["line"] for row in result.suspects[:3]} == {2, 4, 7} and result.probably_wrong == 3
    assert [row["score"] for row in result.suspects] == sorted(
        row["score"] for row in result.suspects
    )
    assert Path(result.report).read_text().count("<audio") == 10
    data["exclude"] = result.suspects_file
    assert whisper_ray.check(data=data).rejected == {"excluded": 3}
    rows[3] = demo_clips(4)[3]  # once it is corrected, it comes back
    write_rows(data["train"], rows)
    assert whisper_ray.check(data=data).rejected == {"excluded": 2}


def test_words_have_the_times_of_their_speech_and_make_short_subtitles(talk, tmp_path):
    settings = {
        "model": WHISPER,
        "data.language": "en",
        "predict": {"words": True, "line_length": 16},
    }
    (row,) = whisper_ray.predict(talk[0], settings, output=tmp_path / "talk.srt").predictions
    assert [word["word"] for word in row["words"]] == row["text"].split()
    for start, end in talk[1]:
        own = [word for word in row["words"] if start - 0.4 < word["start"] < end]
        assert abs(own[0]["start"] - start) < 0.3 and abs(own[-1]["end"] - end) < 0.3
    lines = (tmp_path / "talk.srt").read_text().splitlines()
    assert max(len(line) for line in lines if "-->" not in line) <= 16


def test_rows_of_one_name_keep_their_own_segments(tmp_path):
    clip = Clip(2, "01.wav")
    long = Index(
        tmp_path, pa.table({"id": ["01.wav"] * 2, "line": [2, 2], "audio": ["a", "b"]}), [], ""
    )
    rows = [
        {"recording_number": n, "start": 1, "end": 2, "text": text, "cue_number": 2 * n}
        for n, text in enumerate(("of a", "of b"))
    ]
    clips = _Segments(long, rows).in_place(replace(clip, audio=name) for name in "abc")
    assert [(c.audio, c.target) for c in clips] == [("a", "of a"), ("b", "of b"), ("c", "")]


def test_a_folders_table_of_transcripts_is_read_and_its_rows_stay_apart(whisper, tmp_path):
    clips = [
        clip | {"path": Path(shutil.copy(clip["path"], tmp_path)).name} for clip in demo_clips(2)
    ]
    write_rows(tmp_path / "transcripts.jsonl", clips)
    settings = {"model": whisper, "data.language": "en", "eval.max_tokens": 2}
    result = whisper_ray.label(tmp_path, settings, output=tmp_path.parent / "labels-of-a-table")
    rows = read_json_lines(Path(result.manifest))
    assert [(r["text"], r["cue_number"]) for r in rows] == [
        (clips[0]["text"], 0),
        (clips[1]["text"], 2),
    ]


def test_one_segment_of_a_recording_is_excluded_by_its_start(labelled, tmp_path):
    row = read_json_lines(Path(labelled.manifest))[2]
    listed = write_rows(tmp_path / "a.jsonl", [{"id": row["audio"], "start": row["start"]}])
    data = {"train": labelled.manifest, "long_form": 0, "exclude": listed}
    assert whisper_ray.check(data=data).rejected == {"excluded": 1}
