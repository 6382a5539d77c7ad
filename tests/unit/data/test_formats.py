"""Each format gives back the words and the sound that it was written with."""

import gzip
import os
import sys

import datasets
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import whisper_ray
from tests.support import speech_index, write_rows
from tests.support.formats import (
    CARD,
    CUES,
    FORMATS,
    LONG,
    RATE,
    RECORDING,
    SPANS,
    assert_heard,
    embedded,
    jsonl,
    lines,
    loose,
    parquet,
    supervisions,
    tar,
    wav,
    write,
)
from whisper_ray import audio
from whisper_ray.data.clip_audio import load_sound, recent_blocks
from whisper_ray.data.mix import WINDOW_BYTES
from whisper_ray.data.readers import custom, registry
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files import textfile
from whisper_ray.data.readers.speech import shell_commands
from whisper_ray.data.rows import Clip, Pair, seconds
from whisper_ray.errors import UserError


def test_a_lhotse_manifest_is_known_though_its_first_line_is_damaged(tmp_path):
    cuts = jsonl([{"start": 2, "recording": RECORDING, "supervisions": supervisions(since=2)}])
    (tmp_path / "a").mkdir()
    (tmp_path / "a/long.wav").write_bytes(wav())
    (tmp_path / "a.jsonl").write_bytes(b"// exported\n" + cuts)
    index = speech_index(tmp_path / "a.jsonl")
    assert list(index.column("target")) == list(SPANS)
    assert [(reject.line, reject.reason) for reject in index.rejects] == [(1, "malformed")]


@pytest.mark.parametrize("name", FORMATS)
def test_a_folder_of_each_format_gives_the_same_words_and_sound(name, tmp_path):
    assert_heard(speech_index(write(tmp_path, FORMATS[name])))
    assert whisper_ray.check({"data.train": tmp_path})["hours"] == pytest.approx(3.5 / 3600)


def test_a_dataset_that_the_library_saved(tmp_path):
    train = datasets.Dataset(embedded())
    datasets.DatasetDict(train=train, test=train.select([0])).save_to_disk(
        tmp_path, num_shards={"train": 2}
    )
    assert_heard(speech_index(tmp_path))
    assert len(speech_index(tmp_path, split="test")) == 1


def test_a_card_whose_configs_are_not_valid_is_named(tmp_path):
    card = CARD.replace("split: test", "split: train")
    with pytest.raises(UserError, match=r"README\.md's configs are not valid.*duplicated"):
        speech_index(write(tmp_path, {"README.md": card}), config="de")


def test_the_cache_of_blocks_is_bounded_but_holds_any_three():
    blocks = recent_blocks(size_of=int)
    blocks.update(dict.fromkeys("abcd", 4 * WINDOW_BYTES))
    assert set(blocks) == set("bcd")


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


class Labels(Reader):
    suffixes = (".labels",)

    def companions(self, file):
        return [file.parent / "speaker"] if self.claims(file) else []

    def read(self, file):
        speaker = (file.parent / "speaker").read_text()
        for line, text in enumerate(file.read_text().splitlines(), 1):
            clip = Clip(line, text, text, str(file.parent / "long.wav"), speaker=speaker)
            yield clip.cut(*SPANS[text])


class Arrows(Reader):
    suffixes = (".arrows",)

    def read(self, file):
        for line, text in enumerate(file.read_text().splitlines(), 1):
            yield Pair(line, str(line), *text.split(" -> "))


@pytest.fixture
def two_more_formats(monkeypatch):
    monkeypatch.setitem(sys.modules, "whisper_ray.data.readers.toys", sys.modules[__name__])
    for task, name in {"speech": "toys:Labels", "text": "toys:Arrows"}.items():
        *others, tables = registry.READERS[task]
        monkeypatch.setitem(registry.READERS, task, [*others, name, tables])


def test_a_listed_format_is_detected_found_and_watched(two_more_formats, tmp_path):
    files = {"train.labels": lines("{text}"), "dev.labels": "", "speaker": "a", "long.wav": wav()}
    folder = write(tmp_path / "in", files)
    for path in (tmp_path, folder, folder / "train.labels"):
        assert_heard(speech_index(path))
        assert whisper_ray.check({"data.train": path})["hours"] == pytest.approx(3.5 / 3600)
    write(folder, {"speaker": "Ann"})
    assert set(speech_index(folder / "train.labels").column("speaker")) == {"Ann"}


def test_a_listed_format_of_text(two_more_formats, tmp_path):
    write(tmp_path, {"train.arrows": "a.wav -> b", "dev.arrows": "c -> d"})
    for path in (tmp_path, tmp_path / "train.arrows"):
        assert whisper_ray.check({"data.train": path})["first"] == "'a.wav' -> 'b'"


def test_bytes_in_a_tar_matter_only_if_they_are_the_text(tmp_path):
    members = {"a.wav": wav(), "a.npy": b"\x93\0", "a.txt": b"x", "b.wav": wav(), "b.txt": b"\xe9"}
    index = speech_index(write(tmp_path, {"0.tar": tar(members)}))
    assert (len(index), [reject[:2] for reject in index.rejects]) == (1, [(2, "malformed")])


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
    assert shell_commands.decoded_file(command) == meaning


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
        assert seconds(text.replace(".", point)) == pytest.approx(total)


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


@pytest.mark.parametrize(("duration", "heard"), [(8.6, 9), (9000, 9), (2, 2)])
def test_rows_that_all_start_at_zero_are_whole_files_if_they_nearly_are(duration, heard, tmp_path):
    write(
        tmp_path, {"a.wav": wav(), "train.csv": f"path,text,start,duration\na.wav,x,0,{duration}"}
    )
    assert speech_index(tmp_path).hours == pytest.approx(heard / 3600)
