"""Corpora on a bucket or on the Hub, and those that are read for a model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import whisper_ray
from tests.support import speech_index
from tests.support.formats import (
    ACCENTED,
    CARD,
    FORMATS,
    LONG,
    RATE,
    RECORDING,
    assert_heard,
    jsonl,
    lines,
    parquet,
    spelt,
    wav,
    write,
)
from tests.support.hub import serving_a_dataset
from whisper_ray.config import load_config
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.data.corpora import load_split
from whisper_ray.errors import UserError
from whisper_ray.job.specs import task_of
from whisper_ray.locations import locate, replace_whole


@pytest.mark.parametrize("name", ["ljspeech", "kaldi segments", "webdataset", "parquet"])
def test_formats_are_read_from_a_bucket(name, s3, tmp_path):
    root = locate(s3.uri(f"formats/{name.split()[0]}"))
    for file, content in FORMATS[name].items():
        replace_whole(root / file, content if isinstance(content, bytes) else content.encode())
    assert_heard(speech_index(root))
    assert speech_index(root).facts["index_reused"]


def test_a_hub_dataset_is_streamed_by_config_and_split(tmp_path):
    files = {"README.md": CARD.encode(), "de/b-0.parquet": parquet(), "de/a-0.parquet": b"unread"}
    words = ["data.train=owner/name", "data.config=de", "data.train.split=test", "check.deep=true"]
    with serving_a_dataset("owner/name", files) as endpoint:
        hub = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "whisper_ray", "check", "--json", *words]
        report = json.loads(subprocess.check_output(command, env=os.environ | hub))
    assert (report["kept"], report["rejected"]) == (2, {})
    assert report["path"] == f"hf://datasets/owner/name@{'a' * 40}/de/b-0.parquet"
    with pytest.raises(UserError, match=r"Set data\.config to one of de, fr"):
        speech_index(write(tmp_path / "clone", files))


CUT = {"id": "c", "start": 1, "duration": 2, "recording": RECORDING, "supervisions": []}


@pytest.mark.parametrize(
    "files",
    [{"wav.scp": "r a/long.wav", "segments": "c r 1 3"}, {"cuts.jsonl": jsonl([CUT])}],
)
def test_what_is_to_be_transcribed_needs_no_text(files, whisper, tmp_path):
    write(tmp_path, files | {"a/long.wav": wav()})
    config = load_config({"model": whisper, "data.input": tmp_path})
    (clip,) = load_split(task_of(config), config.data, "input").table.to_pylist()
    np.testing.assert_allclose(load_sound(clip), LONG[RATE : 3 * RATE], atol=1e-4)


def test_accents_in_a_bucket(s3):
    root = locate(s3.uri("accents"))
    table = lines("Müller/é{id}.wav\t{text}").encode()
    for name, content in (spelt("NFD", ACCENTED) | {"train.tsv": table}).items():
        replace_whole(root / name, content)
    assert_heard(speech_index(root))


def test_a_stored_index_notices_a_change_to_the_other_side(mt5, tmp_path):
    write(tmp_path, {"train.src": "a\n", "train.tgt": "b\n"})
    settings = {"model": mt5, "data.train": tmp_path / "train.src"}
    assert whisper_ray.check(settings)["first"] == "'a' -> 'b'"
    write(tmp_path, {"train.tgt": "c\n"})
    assert whisper_ray.check(settings)["first"] == "'a' -> 'c'"
