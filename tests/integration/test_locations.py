"""Corpora, models and locks on a real S3 server."""

import json
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

import whisper_ray
from tests.support import DEMO, demo_clips, sentence_pairs, write_rows
from whisper_ray import locations
from whisper_ray.errors import RunError, UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import copy_file, locate
from whisper_ray.runs import lock
from whisper_ray.storage import write_json


def upload(folder, uri):
    for file in filter(Path.is_file, folder.rglob("*")):
        copy_file(file, locate(uri) / str(file.relative_to(folder)))
    return uri


def test_a_uri_keeps_its_options_through_joins():
    path = locate("s3://bucket/a b/?region=x") / "clips/../what?.wav"
    assert (path.name, path.parent.key) == ("what?.wav", "bucket/a b")
    assert locate(str(path)) == path


def test_corpora_read_as_they_do_from_a_disk(s3, tmp_path):
    speech, rows = tmp_path / "speech", ["client_id\tpath\tsentence\tlocale"]
    (speech / "en/clips").mkdir(parents=True)
    for clip in demo_clips(3):
        copy_file(Path(clip["path"]), speech / "en/clips" / Path(clip["path"]).name)
        rows.append(f"x\t{Path(clip['path']).name}\t{clip['text']}\ten")
    (speech / "en/train.tsv").write_text("\r\n".join([*rows, "x\tgone.mp3\tGone.\ten"]), "utf-16")
    (text := tmp_path / "text").mkdir()
    pyarrow.parquet.write_table(pa.Table.from_pylist(sentence_pairs(5)), text / "train.parquet")
    for corpus, kept in {speech: 3, text: 5}.items():
        local, remote = (
            whisper_ray.check(data={"train": path, "max_rejected": 1})
            for path in (corpus, upload(corpus, s3.uri(corpus.name)))
        )
        assert remote["kept"] == kept
        assert [remote[k] for k in ("fingerprint", "rejected")] == [
            local["fingerprint"],
            local["rejected"],
        ]


def test_a_row_may_name_an_object_but_not_a_server(s3, tmp_path):
    copy_file(DEMO / "clips/train-001.opus", locate(s3.uri("named/a.opus")))
    rows = [{"path": s3.uri("named/a.opus", port=1), "text": "Aft."}]
    write_rows(tmp_path / "train.jsonl", rows)
    assert whisper_ray.check(data={"train": upload(tmp_path, s3.uri("tables"))})["kept"] == 1


def test_a_model_is_read_from_a_uri(s3, mt5, assets_cache):
    upload(mt5, s3.uri("tuned/model"))
    copy = ModelFiles.find(s3.uri("tuned")).folder_with_weights()
    assert (copy / "pytorch_model.bin").read_bytes() == (mt5 / "pytorch_model.bin").read_bytes()


def test_a_living_lease_refuses_and_a_dead_one_does_not(s3, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_S", 0.3)
    folder = locate(s3.uri("leased"))
    with lock.locked(folder) as check:
        with pytest.raises(UserError, match="Another run is writing"), lock.locked(folder):
            pass
        check()
        while json.loads((folder / ".whisper-ray.lock").read_bytes())["id"] != "usurper":
            write_json(
                folder / ".whisper-ray.lock", {"id": "usurper", "system": "elsewhere", "pid": 1}
            )
            time.sleep(lock.BEAT_S)  # a beat may have been on its way
        with pytest.raises(RunError, match="taken over"):
            check()
    with lock.locked(folder) as check:  # the usurper never beats
        check()
    assert not (folder / ".whisper-ray.lock").exists()


def test_a_lasting_outage_is_named_and_leaves_the_old_file(s3, monkeypatch):
    file = locate(s3.uri("outage/file"))
    write_json(file, 1)
    monkeypatch.setattr(locations, "REMOTE_RETRY_DELAYS_S", (0,))
    s3.stop()
    try:
        with pytest.raises(RunError, match=r"outage/file.*could not be written in 2 tries"):
            write_json(file, 2)
    finally:
        s3.start()
    assert json.loads(file.read_bytes()) == 1


def test_an_interrupted_write_leaves_the_old_object(s3, monkeypatch):
    file = locate(s3.uri("interrupted/run.json"))
    write_json(file, 1)
    opening = locations.RemotePath.open

    def open_and_be_interrupted(path, mode):
        with opening(path, mode):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(locations.RemotePath, "open", open_and_be_interrupted)
        write_json(file, 2)
    assert json.loads(file.read_bytes()) == 1
