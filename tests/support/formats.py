"""Each format of corpus, written around one sound whose every moment is known."""

import gzip
import io
import json
import tarfile
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import soundfile

from whisper_ray.data.clip_audio import load_sound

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


def assert_heard(index):
    assert not index.rejects
    clips = index.examples(range(len(index)))
    assert [clip["target"] for clip in clips] == list(SPANS)
    for clip, (start, end) in zip(clips, SPANS.values(), strict=True):
        expected = LONG[int(start * RATE) : int(end * RATE)]
        np.testing.assert_allclose(load_sound(clip), expected, atol=1e-4)


def spelt(form, files):
    return {unicodedata.normalize(form, name): content for name, content in files.items()}


ACCENTED = {f"Müller/é{name}.wav": sound for name, (_, sound) in CLIPS.items()}
