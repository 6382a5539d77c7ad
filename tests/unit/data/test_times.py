"""Times in tables, subtitles, TextGrids and STM files, around a recording of nine seconds."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whisper_ray
from tests.support import speech_index
from tests.support.formats import RATE, SPANS, assert_heard, jsonl, loose, tar, wav, write
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.registry import read_speech
from whisper_ray.data.rows import Clip
from whisper_ray.errors import UserError

SEEDED = settings(max_examples=40, derandomize=True, deadline=None)


def index_of(folder, name, content, **data):
    return speech_index(write(folder, {"long.wav": wav(), name: content}) / name, **data)


def table(header, times, audio="long.wav"):
    rows = (f"{audio.format(n)}\t{times(*SPANS[text])}\t{text}\n" for n, text in enumerate(SPANS))
    return f"audio\t{header}\ttext\n" + "".join(rows)


def scaled(rate):
    return lambda start, end: f"{start * rate:g}\t{end * rate:g}"


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start_ms\tend_ms", scaled(1000)),
        ("start_ms\tend_ms", lambda a, b: f"{a:.3f}\t{b:.3f}"),  # points between thousands
        ("start_ms\tend_ms", lambda a, b: f"{a * 1000:.3f}\t{b * 1000:_.0f}".replace("_", " ")),
        ("startTime\tendTime", scaled(1)),
        ("Start (s)\tEnd (s)", scaled(1)),
        ("Begin Time - msec\tEnd Time - msec", scaled(1000)),
        ("from\tto", scaled(1)),
        ("onset\toffset", scaled(1)),
        ("tStartMs\tdDurationMs", lambda a, b: f"{a * 1000}\t{(b - a) * 1000}"),
        ("offset\tduration_ms", lambda a, b: f"{a}\t{(b - a) * 1000}"),
        ("start\tend", lambda a, b: f"{a}s\t{b * 1000:g}ms"),
        ("Start (mm:ss.ms)\tEnd (mm:ss.ms)", lambda a, b: f"0:{a}\t0:{b}"),
        ("timestamp", lambda a, b: f"({a}, {b})"),
        ("start_sample\tend_sample\tsample_rate", lambda a, b: scaled(8000)(a, b) + "\t8000"),
    ],
)
def test_times_are_read_whatever_they_are_called(header, times, tmp_path):
    index = index_of(tmp_path, "t.tsv", table(header, times))
    assert_heard(index)
    assert not index.notes


@pytest.mark.parametrize(
    "row",
    [
        lambda a, b: {"audio": {"path": "long.wav", "start_time": a, "end_time": b}, "duration": 2},
        lambda a, b: {"audio": "long.wav", "meta": {"segment": {"start": a, "end": b}}},
        lambda a, b: {"audio": "long.wav", "timestamp": [a, b]},
        lambda a, b: {"audio_paths": ["long.wav"], "span_ms": [a * 1000, b * 1000]},
        lambda a, b: {"recording": "long.wav", "time_ms": {"from": a * 1000, "to": b * 1000}},
    ],
)
def test_nested_times(row, tmp_path):
    rows = [row(*span) | {"sentence": text} for text, span in SPANS.items()]
    assert_heard(index_of(tmp_path, "t.jsonl", jsonl(rows)))


def test_a_list_of_segments_is_read_unless_the_row_has_a_text_of_its_own(tmp_path):
    chunks = [{"id": 7, "timestamp": span, "text": text} for text, span in SPANS.items()]
    row = {"audio": "long.wav", "duration": 9, "chunks": chunks}
    assert_heard(index_of(tmp_path, "t.json", json.dumps([row])))
    whole = index_of(tmp_path, "u.jsonl", jsonl([row | {"text": "all"}]))
    assert list(whole.column("length")) == [9 * RATE]
    assert "chunks.timestamp" in whole.notes[0]
    assert_heard(speech_index(tmp_path / "u.jsonl", text_column="chunks.text"))


@pytest.mark.parametrize(
    ("content", "question", "answer"),
    [
        (table("start_frame\tend_frame", scaled(50)), "units_per_second", {"units_per_second": 50}),
        (table("in\tout", scaled(1)), "in, out", {"start_column": "in", "end_column": "out"}),
        (table("start\tEnde", scaled(1)), "end_column", {"end_column": "ende"}),
    ],
)
def test_times_that_are_not_clear_are_asked_about(content, question, answer, tmp_path):
    with pytest.raises(UserError, match=question):
        index_of(tmp_path, "t.tsv", content)
    assert_heard(speech_index(tmp_path / "t.tsv", **answer))
    assert speech_index(tmp_path / "t.tsv", whole_files=True).hours == pytest.approx(18 / 3600)


def test_times_without_a_header_are_asked_about(tmp_path):
    content = table("", scaled(1)).partition("\n")[2]
    with pytest.raises(UserError, match="What may be times: 2, 3"):
        index_of(tmp_path, "t.tsv", content, text_column="4")
    assert_heard(speech_index(tmp_path / "t.tsv", text_column=4, start_column=2, end_column=3))


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start_ms\tend_ms", scaled(1000)),
        ("start_sample\tend_sample", scaled(44_100)),
        ("heard_at_time", lambda a, b: a),
    ],
)
def test_files_that_are_cut_already_stay_whole_and_their_times_are_named(header, times, tmp_path):
    index = index_of(write(tmp_path, loose()), "t.tsv", table(header, times, "c{}.wav"))
    assert_heard(index)
    assert header.split()[0] in index.notes[0]


def test_columns_that_only_sound_like_times_are_left_alone(tmp_path):
    content = table("from\tto\tgender\tduration", lambda a, b: f"en\tde\t1\t{b - a}", "c{}.wav")
    index = index_of(write(tmp_path, loose()), "t.tsv", content)
    assert_heard(index)
    assert not index.notes


def test_times_beside_audio_in_a_shard_are_named(tmp_path):
    members = {"a.wav": wav(), "a.json": b'{"text": "x", "begin_time": 1, "end_time": 2}'}
    assert "begin_time" in index_of(tmp_path, "0.tar", tar(members)).notes[0]


def heard(folder, cues):
    blocks = (f"{n}\n{a:.3f} --> {b:.3f}\n{text}\n\n" for n, (a, b, text) in enumerate(cues, 1))
    write(folder, {"long.wav": b"", "long.en.srt": "".join(blocks)})
    records = read_speech(folder / "long.en.srt", "train", DataConfig())[1]
    return [record.target for record in records if isinstance(record, Clip)]


@SEEDED
@given(
    st.lists(st.sampled_from(["no", "no no", "we launched", "the boat"]), min_size=3, max_size=9),
    st.sampled_from([(2, True), (2, False), (3, False)]),
)
def test_each_line_of_rolling_captions_is_read_once(tmp_path_factory, lines, style):
    (height, flashes), cues = style, []
    lines = ["early", "on Monday", *(f"{line} {n // 2}" for n, line in enumerate(lines))]
    for n, line in enumerate(lines):
        cues.append((n, n + 0.99, "\n".join(lines[max(n + 1 - height, 0) : n + 1])))
        cues += [(n + 0.99, n + 1, f"{line}\n ")] * flashes
    assert heard(tmp_path_factory.getbasetemp() / "rolling", cues) == lines


def test_live_captions_that_grow_by_a_word(tmp_path):
    words = ["we", "launched", "the", "boat", "early", "on", "Monday"]
    assert heard(tmp_path, [(n, n + 1, " ".join(words[: n + 1])) for n in range(7)]) == words


@pytest.mark.parametrize(
    "texts",
    [
        ["No!", "No!", "No!", "No!"],
        ["Row, row\nRow, row", "Row, row\nRow, row", "Row, row\nRow, row"],
        ["Run!", "Run!\nWhere?"],
        ["No.", "No. No.", "No. No. No."],
        ["Who?\nMe.", "Me.\nYes, you.", "Why?", "Because.", "I see."],
    ],
)
def test_words_that_are_said_again_are_kept(texts, tmp_path):
    cues = [(n, n + 1, text) for n, text in enumerate(texts)]
    assert heard(tmp_path, cues) == [text.replace("\n", " ") for text in texts]


def textgrid(tiers, is_long=True):
    def field(name, value):
        value = '"{}"'.format(value.replace('"', '""')) if isinstance(value, str) else value
        return f"    {name} = {value} \n" if is_long else f"{value}\n"

    span = field("xmin", 0) + field("xmax", 9)
    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + span
    text += "tiers? " * is_long + "<exists>\n" + field("size", len(tiers)) + "item []:\n" * is_long
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        text += f"item [{number}]:\n" * is_long + field("class", "IntervalTier")
        text += field("name", name) + span + field("intervals: size", len(intervals))
        for at, (start, end, words) in enumerate(intervals, 1):
            text += f"intervals [{at}]:\n" * is_long
            text += field("xmin", start) + field("xmax", end) + field("text", words)
    return text


SAID = [(0, 1, ""), (1, 3, "one"), (3, 4, ""), (4, 5.5, "two, too")]
WORDS = [(1, 3, "one"), (3, 4, "sil"), (4, 4.7, "two,"), (4.7, 5.5, "too")]
STM = (
    ";; a comment\nlong 1 ann 1 3 <o,f0,female> one\n"
    "long 1 inter_segment_gap 3 4 <o,,unknown> ignore_time_segment_in_scoring\n"
    "long 1 ann 4.0 5.5 two, too\n"
)


@pytest.mark.parametrize(
    "files",
    [
        {"long.TextGrid": textgrid({"Ann": SAID})},
        {"long.TextGrid": textgrid({"Ann": SAID}, is_long=False).encode("utf-16")},
        {"long.TextGrid": textgrid({"words": WORDS, "phones": [(1, 3, "w")]})},
        {"long.TextGrid": textgrid({"Bo": SAID[2:], "Ann": SAID[:2], "notes": []})},
        {"long.stm": STM},
    ],
)
def test_textgrids_and_stm_files(files, tmp_path):
    write(tmp_path, files | {"long.wav": wav()})
    for path in (tmp_path, tmp_path / next(iter(files))):
        assert_heard(speech_index(path))
        assert whisper_ray.check({"data.train": path})["kept"] == 2


def test_stm_files_as_ted_lium_lays_them_out(tmp_path):
    files = {"train/stm/long.stm": STM, "train/sph/long.wav": wav(), "dev/stm/other.stm": "x"}
    assert_heard(speech_index(write(tmp_path, files)))


def test_tiers_that_lie_over_one_another_are_asked_about(tmp_path):
    tiers = {"German": [(1, 3, "eins"), (4, 5.5, "zwei auch")], "English": SAID}
    with pytest.raises(UserError, match=r"tiers German, English.*data\.text_column"):
        index_of(tmp_path, "long.TextGrid", textgrid(tiers))
    assert_heard(speech_index(tmp_path, text_column="english"))


@SEEDED
@given(st.lists(st.text('ab"![]<>=1.\né', max_size=9), min_size=1, max_size=4), st.data())
def test_a_textgrid_is_read_back_and_a_cut_one_is_refused(tmp_path_factory, texts, data):
    texts = [f"x {text} x" for text in texts]
    content = textgrid(
        {"a": [(n, n + 1, t) for n, t in enumerate(texts)]}, data.draw(st.booleans())
    )
    folder = write(tmp_path_factory.getbasetemp() / "grid", {"a.wav": b"", "a.TextGrid": content})
    records = read_speech(folder, "train", DataConfig())[1]
    assert [record.target for record in records] == [" ".join(text.split()) for text in texts]
    write(folder, {"a.TextGrid": content[: data.draw(st.integers(0, content.rindex('"x ')))]})
    with pytest.raises(UserError, match=r"a\.TextGrid, line"):
        list(read_speech(folder, "train", DataConfig())[1])
