"""Each format is written here, around one sound whose every moment is known, and read back."""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import whisper_ray
from tests.support import speech_index, write_rows
from tests.support.hub import serving_a_dataset
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.data.corpora import load_split
from whisper_ray.data.readers import custom, pipes, textfile, times
from whisper_ray.data.sound import load_sound
from whisper_ray.errors import UserError
from whisper_ray.job.specs import task_of
from whisper_ray.locations import locate, replace_whole

RATE = 16_000
LONG = np.linspace(0, 0.9, 9 * RATE, dtype=np.float32)  # a sample's value is a tenth of its time
SPANS = {"one": (1, 3), "two, too": (4, 5.5)}


def wav(start=0, end=9):
    soundfile.write(
        file := io.BytesIO(), LONG[int(start * RATE) : int(end * RATE)], RATE, format="WAV"
    )
    return file.getvalue()


CLIPS = {f"c{n}": (text, wav(*span)) for n, (text, span) in enumerate(SPANS.items())}
CUES = (
    "1\n00:00:01,000 --> 00:00:03,000\n<i>one</i>\n\n2\n00:00:04,000 --> 00:00:05,500\ntwo,\ntoo\n"
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def loose(prefix=""):
    return {f"{prefix}{name}.wav": sound for name, (_, sound) in CLIPS.items()}


def lines(pattern):
    return "".join(
        pattern.format(id=name, text=text, start=SPANS[text][0], end=SPANS[text][1]) + "\n"
        for name, (text, _) in CLIPS.items()
    )


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def embedded():
    rows = [{"audio": {"bytes": b, "path": None}, "Sentence": text} for text, b in CLIPS.values()]
    return pa.Table.from_pylist(rows)


def parquet():
    pyarrow.parquet.write_table(embedded(), file := io.BytesIO(), row_group_size=1)
    return file.getvalue()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a/long.wav"}]}


def supervisions(since=0):
    return [
        {"id": text, "recording_id": "r", "channel": 0, "text": text}
        | {"start": start - since, "duration": end - start}
        for text, (start, end) in SPANS.items()
    ]


CARD = """---
configs:
- config_name: de
  data_files: [{split: train, path: de/a-*}, {split: test, path: de/b-*}]
- config_name: fr
  data_files: fr/*
---
"""
FORMATS = {
    "audiofolder": loose("train/")
    | {"train/metadata.csv": "file_name,transcription\n" + lines('{id}.wav,"{text}"')}
    | {"test/metadata.csv": "file_name,transcription\nother.wav,x"},
    "ljspeech": loose("wavs/") | {"metadata.csv": lines("{id}|{text}|spoken")},
    "ids": loose("deep/er/") | {"list.csv": "ID;Text\n" + lines("{id};{text}")},
    "moved": loose("a/") | {"train.tsv": lines("C:\\Users\\me\\a\\{id}.wav\t{text}")},
    "nemo": {
        "long.wav": wav(),
        "train_manifest.json": jsonl(
            {"audio_filepath": "long.wav", "text": text, "offset": start, "duration": end - start}
            for text, (start, end) in SPANS.items()
        ),
    },
    "numbered manifests": loose()
    | {"manifest.dev.json": jsonl([{"audio_filepath": "c0.wav", "text": "held out"}])}
    | {
        f"manifest.train.{name}.json": jsonl([{"audio_filepath": f"{name}.wav", "text": text}])
        for name, (text, _) in CLIPS.items()
    },
    "clock times": {
        "long.wav": wav(),
        "train.csv": "file;start;end;text\nlong;0:01;3,0;one\nlong;00:00:04,000;5.5;two, too",
    },
    "kaldi": loose()
    | {"data/train/wav.scp": lines("{id} sox {id}.wav -r 8000 -t wav - |")}
    | {"data/train_dev/wav.scp": "unread", "data/train/text": lines("{id}\t{text}")},
    "kaldi segments": {"long.wav": wav(), "wav.scp": "r long.wav", "text": lines("{id} {text}")}
    | {"segments": lines("{id} r {start} {end}")},
    "lhotse cuts": {
        "a/long.wav": wav(),
        "manifests/cuts_train.jsonl.gz": gzip.compress(
            jsonl([{"start": 2, "recording": RECORDING, "supervisions": supervisions(since=2)}])
        ),
    },
    "lhotse pair": {"a/long.wav": wav(), "recordings.jsonl": jsonl([RECORDING])}
    | {"supervisions.jsonl": jsonl(supervisions())},
    "librispeech": loose("train-clean/1/2/")
    | {"train-clean/1/2/1-2.trans.txt": lines("{id} {text}")},
    "sidecars": loose("a/")
    | {"a/c0.txt": "one\r\n".encode("utf-16"), "a/c1.wav.txt": "two,\ntoo", "a/._c0.wav": "x"},
    "webdataset": {
        "0.tar": tar({"../../c0.wav": CLIPS["c0"][1], "../../c0.txt": b"one"}),
        "1.tar": tar({"c1.about.json": b'{"text": "two, too"}', "c1.wav": CLIPS["c1"][1]}),
    },
    "parquet": {"data/train-0-of-1.parquet": parquet(), "data/test-0-of-1.parquet": b"unread"},
}


def test_a_lhotse_manifest_is_known_though_its_first_line_is_damaged(tmp_path):
    cuts = jsonl([{"start": 2, "recording": RECORDING, "supervisions": supervisions(since=2)}])
    (tmp_path / "a").mkdir()
    (tmp_path / "a/long.wav").write_bytes(wav())
    (tmp_path / "a.jsonl").write_bytes(b"// exported\n" + cuts)
    index = speech_index(tmp_path / "a.jsonl")
    assert list(index.column("target")) == list(SPANS)
    assert [(reject.line, reject.reason) for reject in index.rejects] == [(1, "malformed")]


def assert_heard(index):
    assert not index.rejects
    clips = index.examples(range(len(index)))
    assert [clip["target"] for clip in clips] == list(SPANS)
    for clip, (start, end) in zip(clips, SPANS.values(), strict=True):
        expected = LONG[int(start * RATE) : int(end * RATE)]
        np.testing.assert_allclose(load_sound(clip), expected, atol=1e-4)


@pytest.mark.parametrize("name", FORMATS)
def test_a_folder_of_each_format_gives_the_same_words_and_sound(name, tmp_path):
    assert_heard(speech_index(write(tmp_path, FORMATS[name])))
    assert whisper_ray.check({"data.train": tmp_path})["hours"] == pytest.approx(3.5 / 3600)


@pytest.mark.parametrize("name", ["ljspeech", "kaldi segments", "webdataset", "parquet"])
def test_formats_are_read_from_a_bucket(name, s3, tmp_path):
    root = locate(s3.uri(f"formats/{name.split()[0]}"))
    for file, content in FORMATS[name].items():
        replace_whole(root / file, content if isinstance(content, bytes) else content.encode())
    assert_heard(speech_index(root))
    assert speech_index(root).facts["index_reused"]


def test_a_dataset_that_the_library_saved(tmp_path):
    train = datasets.Dataset(embedded())
    datasets.DatasetDict(train=train, test=train.select([0])).save_to_disk(
        tmp_path, num_shards={"train": 2}
    )
    assert_heard(speech_index(tmp_path))
    assert len(speech_index(tmp_path, split="test")) == 1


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


def test_shards_by_pattern(tmp_path):
    write(tmp_path, FORMATS["webdataset"])
    assert_heard(speech_index(tmp_path / "{0..1}.tar"))
    assert_heard(speech_index(tmp_path / "*.tar"))
    with pytest.raises(UserError, match=r"2\.tar is missing"):
        speech_index(tmp_path / "{0..2}.tar")


def test_a_users_own_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(custom, "registered", {})
    rows = [{"audio": "long.wav", "text": t, "start": a, "end": b} for t, (a, b) in SPANS.items()]
    whisper_ray.register_reader("mine", lambda path: path.suffix == ".eaf", lambda path: rows)
    assert_heard(speech_index(write(tmp_path, {"a.eaf": "", "long.wav": wav()}) / "a.eaf"))


@pytest.mark.parametrize(
    "subtitles",
    [
        {"long.srt": CUES},
        {"long.en.srt": CUES.replace("\n\n", "\n").replace("\n", "\r\n").encode("utf-16")},
        {
            "long.vtt": "WEBVTT\n\nfirst\n00:01.000 --> 00:03.000 line:0\n<v Ann>one\n\nNOTE x\n\n"
            "second\n00:04.000 --> 00:05.500\none\ntwo,<00:00:05.000><c> too</c>"
        },
    ],
)
def test_cues_become_a_window_that_keeps_their_times(subtitles, tmp_path):
    (clip,) = speech_index(write(tmp_path, subtitles | {"long.wav": wav()})).table.to_pylist()
    assert [(c["text"], 1 + c["start"] / RATE, 1 + c["end"] / RATE) for c in clip["cues"]] == [
        (text, *span) for text, span in SPANS.items()
    ]
    np.testing.assert_allclose(load_sound(clip), LONG[RATE : int(5.5 * RATE)], atol=1e-4)


def test_no_window_spans_a_rejected_cue_or_holds_an_overlap(tmp_path):
    spans = ["1 --> 2\na", "1 --> 3\nb", "3 --> x\nlost", "4 --> 6\nc", "5 --> 7\nd"]
    index = speech_index(write(tmp_path, {"long.srt": "\n\n".join(spans), "long.wav": wav()}))
    assert [[c["text"] for c in cues] for cues in index.table["cues"].to_pylist()] == [
        ["a b"],
        ["c", "d"],
    ]
    assert [reject[:2] for reject in index.rejects] == [(7, "malformed")]


def test_a_question_mark_in_a_name_stays_in_the_id(tmp_path):
    names = ["Why? Part 1", "Why? Part 2"]
    files = {f"{name}.wav": wav() for name in names} | {f"{name}.txt": "x" for name in names}
    index = speech_index(write(tmp_path / "What?", files))
    assert index.table["id"].to_pylist() == [f"{name}.wav" for name in names]


def test_a_channel_is_picked_and_not_mixed(tmp_path):
    soundfile.write(tmp_path / "a.sph", np.stack([0 * LONG, LONG], 1), RATE, format="NIST")
    write(tmp_path, {"wav.scp": "u /opt/sph2pipe -f wav -p -c 2 a.sph |", "text": "u x"})
    np.testing.assert_allclose(load_sound(speech_index(tmp_path).examples([0])[0]), LONG, atol=1e-4)


@pytest.mark.parametrize(
    ("command", "meaning"),
    [
        ("flac -c -d -s 'a b.flac' |", ("a b.flac", None)),
        ("ffmpeg -v 8 -i a.m4a -ar 16000 -ac 1 -f wav - |", ("a.m4a", None)),
        ("sox a.wav -t wav - remix 2 |", ("a.wav", 1)),
        ("sox a.wav -t wav - speed 0.9 |", None),
        ("sox a.wav b.wav -t wav - |", None),
        ("sox --null -t wav - synth 1 sine 300 |", None),
        ("ffmpeg -ss 3 -i a.m4a -f wav - |", None),
        ("sph2pipe -f wav -t 1:2 a.sph |", None),
        ("cat a.wav | sox - -t wav - trim 1 |", None),
        ("cat $(touch x) |", None),
    ],
)
def test_a_command_counts_only_if_it_just_decodes(command, meaning):
    assert pipes.decoded_file(command) == meaning


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.tar": FORMATS["webdataset"]["0.tar"][:65_024]}, "0.tar is damaged"),
        ({"0.tar": gzip.compress(FORMATS["webdataset"]["0.tar"])}, "damaged or compressed"),
        ({"a.parquet": parquet()[:-9]}, "damaged Parquet"),
        (loose() | {"metadata.csv": lines("{id}|p225|{text}")}, "data.text_column=3"),
        (loose() | {"metadata.csv": "c0|spk1|你好世界"}, "data.text_column=3"),
        ({"wav.scp": "a a.wav\na b.wav", "text": ""}, "line 2: a is also on line 1"),
        ({"train.csv.gz": gzip.compress(b"a.wav,b\n" + (b" " * 9999 + b"\n") * 4000)}, "200 times"),
        ({"train.csv": "a.wav," + "b" * textfile.LONGEST_LINE}, "line 1 is over"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        speech_index(write(tmp_path, files))


def test_rows_that_point_nowhere_clear_are_rejected(tmp_path, monkeypatch):
    write(tmp_path, loose("a/") | loose("b/") | {"a/long.wav": wav()})
    rows = [{"path": "c0"}, {"path": "c/c0.wav"}, {"path": "a/c0", "offset": 1500, "duration": 900}]
    monkeypatch.setattr(audio, "LONGEST_HOURS", 5 / 3600)
    table = write_rows(
        tmp_path / "t.jsonl", [row | {"text": "x"} for row in [*rows, {"path": "long"}]]
    )
    reasons = [reject.reason for reject in speech_index(table).rejects]
    assert reasons == ["ambiguous", "missing", "outside", "undecodable"]


@given(st.integers(0, 23), st.integers(0, 59), st.integers(0, 59_999), st.sampled_from(".,"))
def test_a_time_reads_the_same_in_any_notation(hours, minutes, milliseconds, point):
    total = 3600 * hours + 60 * minutes + milliseconds / 1000
    for text in (f"{hours:02}:{minutes:02}:{milliseconds / 1000:06.3f}", f"{total:.3f}"):
        assert times.seconds(text.replace(".", point)) == pytest.approx(total)


FUZZED = FORMATS | {"subtitles": {"long.wav": wav(), "long.srt": CUES}}
SPLICES = st.binary(max_size=4) | st.sampled_from(
    [
        b"null",
        b"[]",
        b"{}",
        b'"',
        b"\n",
        b"-1",
        b"1e99",
        b"nan",
        b"|",
        b"-->",
        b"\\ud800",
        b"\\u0000",
    ]
)


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)))
@given(st.sampled_from(sorted(FUZZED)), st.data())
def test_no_damage_causes_a_traceback(tmp_path_factory, name, data):
    folder = write(tmp_path_factory.getbasetemp() / "fuzzed" / name, FUZZED[name])
    file = folder / data.draw(st.sampled_from([n for n in FUZZED[name] if not n.endswith(".wav")]))
    is_packed = file.suffix == ".gz" and data.draw(st.booleans())
    content = gzip.decompress(file.read_bytes()) if is_packed else file.read_bytes()
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(-600, 600)) % (len(content) + 1)
        content = content[:at] + data.draw(SPLICES) + content[at + data.draw(st.integers(0, 6)) :]
    file.write_bytes(gzip.compress(content) if is_packed else content)
    try:
        index = speech_index(folder, cache=False)
    except UserError as error:
        assert str(folder) in str(error)
    else:
        assert all(clip["target"] and clip["length"] > 0 for clip in index.table.to_pylist())


def test_a_missing_clip_is_not_replaced_by_a_namesake_and_is_seen_when_it_comes(tmp_path):
    write(tmp_path, {"a/c0.wav": wav(), "a/test/c1.wav": wav(), "a/t.csv": lines("{id}.wav,x")})
    assert [reject.reason for reject in speech_index(tmp_path / "a/t.csv").rejects] == ["missing"]
    write(tmp_path, {"b/wavs/c0.wav": wav(), "b/t.csv": lines("{id}|x")})
    assert len(speech_index(tmp_path / "b/t.csv")) == 1
    assert len(speech_index(write(tmp_path, {"b/wavs/c1.wav": wav()}) / "b/t.csv")) == 2


@pytest.mark.parametrize(("duration", "seconds"), [(8.6, 9), (9000, 9), (2, 2)])
def test_rows_that_all_start_at_zero_are_whole_files_if_they_nearly_are(
    duration, seconds, tmp_path
):
    write(
        tmp_path, {"a.wav": wav(), "train.csv": f"path,text,start,duration\na.wav,x,0,{duration}"}
    )
    assert speech_index(tmp_path).hours == pytest.approx(seconds / 3600)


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
