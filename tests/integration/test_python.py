"""Tables in memory, loaded models, callbacks and results."""

import json
import pickle
from contextlib import ExitStack
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import whisper_ray
from tests.support import (
    WHISPER,
    demo_clips,
    sentence_pairs,
    task_for,
    training_without_ray,
    write_rows,
)
from whisper_ray import UserError, audio
from whisper_ray.python.settings import configured
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import read_json_lines

CLIPS = demo_clips(4)
SOUNDS = [audio.load(clip["path"]) for clip in CLIPS]
BRIEF = {"data.language": "en", "eval.max_tokens": 4, "decode.retries": 0}
NOTEBOOK = Path(__file__).parents[2] / "docs/notebook.ipynb"


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    training_without_ray(monkeypatch)


def rows_with(audio_of):
    return [
        {"audio": audio_of(at), "text": clip["text"], "votes": None}
        for at, clip in enumerate(CLIPS)
    ]


def as_the_hub_has_it():
    """The path is another machine's, and the sound is in the table."""
    rows = rows_with(lambda at: {"bytes": Path(CLIPS[at]["path"]).read_bytes(), "path": "a.opus"})
    table = datasets.Dataset.from_list([row | {"path": "/elsewhere/a.opus"} for row in rows])
    return table.cast_column("audio", datasets.Audio())


TABLES = {
    "paths": lambda: rows_with(lambda at: Path(CLIPS[at]["path"])),
    "bytes": lambda: pd.DataFrame(rows_with(lambda at: Path(CLIPS[at]["path"]).read_bytes())),
    "arrays": lambda: pd.DataFrame(rows_with(SOUNDS.__getitem__)).assign(sampling_rate=16000),
    "lists": lambda: pa.Table.from_pylist(
        rows_with(lambda at: {"array": SOUNDS[at], "sampling_rate": 16000})
    ),
    "dataset": as_the_hub_has_it,
    "splits": lambda: datasets.DatasetDict(
        test=as_the_hub_has_it().select([0]), train=as_the_hub_has_it()
    ),
    "corpus": lambda: [{"path": iter(rows_with(lambda at: (SOUNDS[at], 16000))), "language": "en"}],
}


def first_update(model, table):
    """All that its loss follows from."""
    with ExitStack() as stack:
        given = [{"model": model, "data": {"train": table, "language": "en"}}]
        config = stack.enter_context(configured("check", given, Terminal()))
        ((corpus, data),), task = config.data.corpora("train"), task_for(model, config)
        index = task.index(Path(corpus.path), "train", data=data)
        return task.encode(task.arrange(index.examples(range(4)), np.random.RandomState(0))).inputs


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory_gives_the_update_that_its_file_does(whisper, tmp_path, kind):
    expected = first_update(whisper, write_rows(tmp_path / "a.jsonl", CLIPS))
    np.testing.assert_equal(first_update(whisper, TABLES[kind]()), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"audio": SOUNDS[0] * 32768, "text": "a"}], "row 1: its samples are not between"),
        ([{"audio": np.zeros((80, 3000)), "text": "a"}], r"row 1: an array of \(3000, 80\)"),
        (iter(["a.wav"]), "row 1 is not a dict"),
        (object(), "Give a path or a table"),
    ],
)
def test_what_is_no_table_or_no_audio_is_named(table, message):
    with pytest.raises(UserError, match=message):
        whisper_ray.check(data={"train": table})


def test_a_callback_stops_a_run_that_the_same_rows_then_resume(mt5, tmp_path):
    rows, events = sentence_pairs(6), []
    settings = {"model": mt5, "train": {"max_steps": 4, "batch_size": 2}, "eval.max_tokens": 2}

    def stop_after_two(event):
        events.append((event.kind, event.step, event.metrics["loss"]))
        return event.step != 2

    data = {"train": pd.DataFrame(rows[:4]), "eval": rows[4:]}
    stopped = whisper_ray.train(settings, data=data, output=tmp_path / "a", callback=stop_after_two)
    assert [event[:2] for event in events] == [
        ("evaluation", 0),
        ("update", 1),
        ("update", 2),
        ("evaluation", 2),
    ]
    assert (stopped.steps, stopped.stopped_early, stopped.final["loss"]) == (2, True, events[-1][2])
    resumed = whisper_ray.train(settings, data=data, output=tmp_path / "a")
    whisper_ray.train(
        settings, data={"train": write_rows(tmp_path / "a.jsonl", rows[:4])}, output=tmp_path / "b"
    )
    ours, theirs = (
        [r["loss"] for r in read_json_lines(tmp_path / n / "metrics.jsonl") if "loss" in r]
        for n in "ab"
    )
    assert ours == pytest.approx(theirs, abs=1e-5) and ours[:2] == [
        event[2] for event in events[1:3]
    ]

    assert pickle.loads(pickle.dumps(resumed)) == json.loads(json.dumps(resumed))
    assert "Trained 4 updates" in resumed._repr_html_() and not hasattr(resumed, "stepz")
    (tmp_path / "in.txt").write_text("one\ntwo")
    expected = whisper_ray.predict(
        tmp_path / "in.txt", "eval.max_tokens=2", model=tmp_path / "a"
    ).predictions
    loaded = whisper_ray.load(resumed, "eval.max_tokens=2")
    assert [row.text for row in loaded(["one", "two"])] == [row["text"] for row in expected]


def test_a_loaded_model_takes_a_path_bytes_or_an_array_at_any_rate(whisper, tmp_path):
    model, stereo = whisper_ray.load(whisper, BRIEF), np.stack([SOUNDS[0]] * 2)
    soundfile.write(file := tmp_path / "a.wav", (stereo.T * 32768).astype(np.int16), 22_050)
    (expected,) = whisper_ray.predict(file, BRIEF, model=whisper).predictions
    for sound in (file, file.read_bytes(), (stereo * 32768).astype(np.int16)):
        assert {"id": "a.wav", **model.transcribe(sound, sampling_rate=22_050)} == expected
    with pytest.raises(UserError, match="is not a file"):
        model.transcribe(tmp_path / "gone.wav")


def test_the_notebook_goes_from_a_data_set_to_a_model(tmp_path, monkeypatch):
    """Its first cell names the data set and the model, and is replaced here."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()
    clips = demo_clips(5)
    rows = [
        {
            "audio": {"bytes": Path(c["path"]).read_bytes(), "path": "a.opus"},
            "transcription": c["text"],
        }
        for c in clips
    ]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "set/train.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    first, *cells = (
        "".join(c["source"])
        for c in json.loads(NOTEBOOK.read_bytes())["cells"]
        if c["cell_type"] == "code"
    )
    exec(first, names := {})
    names |= {"DATASET": "set", "CONFIG": None, "MODEL": WHISPER}
    names["SETTINGS"] = {"train.max_steps": 1, "skills.probe": False, "checkpoint.keep": 0}
    for cell in cells:
        exec(cell, names)
    assert names["result"].steps == 1 and len(names["heard"].words) > 3
    assert Path(names["exported"].path, "model.safetensors").is_file()


def test_text_stays_text_and_a_table_in_use_outlives_an_overwrite(tmp_path):
    rows = [{"source": "Open song.mp3", "target": "b", "answers": {"text": ["b"], "at": [1]}}]
    with configured("train", [{"output": tmp_path, "data.train": rows}], Terminal()) as config:
        assert read_json_lines(Path(config.data.train)) == [rows[0] | {"answers": {"text": ["b"]}}]
    for table, is_kept in ((config.data.train, True), (sentence_pairs(1), False)):
        with configured(
            "train", [{"output": tmp_path, "overwrite": True, "data.train": table}], Terminal()
        ):
            pass
        assert Path(config.data.train).exists() == is_kept
