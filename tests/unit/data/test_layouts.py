"""Headers, names and folders as people really have them."""

import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import whisper_ray
from tests.support import speech_index
from tests.support.formats import ACCENTED, CLIPS, assert_heard, lines, loose, spelt, wav, write
from tests.unit.data.test_readers import pairs
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.listing import walk
from whisper_ray.data.readers.registry import read_pairs, read_speech
from whisper_ray.errors import UserError

PAIRS = [("Good morning, Ann.", "Guten Morgen, Ann."), ("Thank you", "Danke")]
PLAIN = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
NUMBERED = "".join(f"{n}\t{a}\t{b}\n" for n, (a, b) in enumerate(PAIRS, 1))
ENGLISH, GERMAN = ("\n".join(side) + "\n" for side in zip(*PAIRS, strict=True))


@pytest.mark.parametrize(
    "content",
    ["Index\tEnglish (source)\tGerman (target)\n" + NUMBERED, "Source [en]\tTarget [de]\n" + PLAIN],
)
def test_a_name_in_or_before_brackets_is_found(content, tmp_path):
    assert pairs(tmp_path / "a.tsv", content) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        "English (US)\tGerman (formal)\n" + PLAIN,
        "Sentence in English\tTranslation into German\n" + PLAIN,
        "text (en)\ttext (de)\n" + PLAIN,
        "#\tWhat was said, in English\tWhat it means, in German\n" + NUMBERED,
        "\t0\t1\n" + NUMBERED,
        NUMBERED,
    ],
)
def test_neither_a_header_nor_row_numbers_are_trained_on(content, tmp_path):
    with pytest.raises(UserError, match=r"data\.\w+_column="):
        pairs(tmp_path / "a.tsv", content)
    width = content.partition("\n")[0].count("\t") + 1
    data = DataConfig(source_column=width - 1, target_column=width)
    *notes, first, second = read_pairs(tmp_path / "a.tsv", "train", data)[1]
    assert [(row.source, row.target) for row in (first, second)] == PAIRS
    assert ["taken for a header" in note.text for note in notes] == [True] * (content != NUMBERED)


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("name", ["Müller/é{id}.wav", "é{id}", "/elsewhere/Müller/é{id}.wav"])
def test_a_name_is_found_however_its_accents_are_encoded(on_disk, in_table, name, tmp_path):
    table = "path\ttext\n" + unicodedata.normalize(in_table, lines(name + "\t{text}"))
    assert_heard(speech_index(write(tmp_path, spelt(on_disk, ACCENTED) | {"train.tsv": table})))


def test_accents_in_the_name_of_a_text_beside_a_clip(tmp_path):
    texts = {f"é{name}.txt": text for name, (text, _) in CLIPS.items()}
    assert_heard(speech_index(write(tmp_path, spelt("NFD", loose("é")) | spelt("NFC", texts))))


SETTINGS = {"config.json": '{\n  "sample_rate": 16000\n}\n'}


@pytest.mark.parametrize(
    "files",
    [
        SETTINGS | {"metadata.csv": lines("{id}|{text}")},
        SETTINGS | {"transcripts.csv": lines("{id}|{text}")},
        {"audio_paths": lines("{id} wavs/{id}.wav"), "text": lines("{id} {text}")},
        {"audio_paths": lines("wavs/{id}.wav"), "text": lines("{text}")},
        {"list.tsv": "id\taudio_paths\ttext\n" + lines("{start}\twavs/{id}.wav\t{text}")},
    ],
)
def test_a_folder_is_known_for_speech_and_read(files, tmp_path):
    assert_heard(speech_index(write(tmp_path, files | loose("wavs/"))))
    assert whisper_ray.check({"data.train": tmp_path})["hours"] == pytest.approx(3.5 / 3600)


def test_a_table_of_one_split_comes_before_the_table_of_all(tmp_path):
    tables = {"metadata_train.csv": "c0|one", "metadata_val.csv": "c1|two", "train_log.csv": "1,2"}
    write(tmp_path, loose("wavs/") | tables | {"metadata.csv": "c0|one\nc1|two"})
    for split, text in [("train", "one"), ("eval", "two")]:
        assert [row.target for row in read_speech(tmp_path, split, DataConfig())[1]] == [text]


@pytest.mark.parametrize(
    "names",
    [
        ("train.src", "train.tgt"),
        ("train.source", "train.target"),
        ("src-train.txt", "tgt-train.txt"),
    ],
)
def test_line_aligned_files_by_their_folder_or_by_either(names, tmp_path):
    write(tmp_path, {names[0]: ENGLISH, names[1]: GERMAN + "\n"})
    for path in (tmp_path, *(tmp_path / name for name in names)):
        assert pairs(path) == PAIRS
        assert whisper_ray.check({"data.train": path})["kept"] == 2


def test_the_direction_of_two_languages_is_given_or_asked_for(tmp_path):
    write(tmp_path, {"train.en": ENGLISH, "train.de": GERMAN, "dev.en": "Hi", "dev.de": "Hallo"})
    with pytest.raises(UserError, match=r"set data\.source_column to de or en"):
        whisper_ray.check({"data.train": tmp_path})
    assert pairs(tmp_path, source_column="en") == PAIRS
    report = whisper_ray.check({"data.train": tmp_path / "dev.de"})
    assert report["first"] == "'Hallo' -> 'Hi'"
    assert "dev.de is the source" in report["notes"][0]
    (source,) = read_pairs(tmp_path / "dev.en", "input", DataConfig())[1]
    assert source.source == "Hi"


def test_files_that_do_not_correspond_are_refused(tmp_path):
    with pytest.raises(UserError, match="one side of each pair"):
        pairs(tmp_path / "a.src", ENGLISH)
    with pytest.raises(UserError, match=r"a\.src has 2 lines and a\.tgt has 3"):
        pairs(tmp_path / "a.tgt", "\n" + GERMAN)


sentences = st.text('a ,"\r\f\v\x1c\x85\u2028', max_size=5).map(lambda text: f"x{text}x")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(sentences, sentences), min_size=2), st.sampled_from(["\n", "\r\n"]))
@example([("x,x", "xx"), ("xx", "xx")], "\n")
def test_only_a_line_feed_ends_an_aligned_line(tmp_path_factory, rows, ending):
    source, target = (ending.join(side) for side in zip(*rows, strict=True))
    folder = write(tmp_path_factory.getbasetemp() / "aligned", {"a.src": source, "a.tgt": target})
    assert pairs(folder) == [(a.replace("\r", " "), b.replace("\r", " ")) for a, b in rows]


@pytest.mark.parametrize("name", [".lock", "run.json", "sweep.json"])
def test_a_users_own_folder_is_read_whatever_else_it_holds(name, tmp_path):
    files = {"a/c0.txt": "one", "b/c1.txt": "two, too", f"b/{name}": "{}"}
    assert_heard(
        speech_index(write(tmp_path, files | {"a/c0.wav": wav(1, 3), "b/c1.wav": wav(4, 5.5)}))
    )


@pytest.mark.parametrize("marks", [[".whisper-ray.train.json"], ["run.json", "config.yaml"]])
def test_of_a_run_inside_a_corpus_only_its_own_files_are_passed_over(marks, tmp_path):
    names = [*marks, "checkpoints/step-1/manifest.json", "metrics.jsonl", "mine.wav"]
    write(tmp_path, {f"out/{name}": "" for name in names})
    assert [entry.name for entry in walk(tmp_path)] == ["out/mine.wav"]
