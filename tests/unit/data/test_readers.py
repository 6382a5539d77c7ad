import csv
import gzip
import io
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_rows, write_tone
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.registry import read_pairs, read_retrieval, read_speech
from whisper_ray.data.rows import Reject
from whisper_ray.errors import UserError

PAIRS = [("Grüße, Welt", 'er sagt "ja"'), ("NA", "007"), ("a; b", "c")]


def pairs(path, content=None, **data):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    _, records = read_pairs(path, "train", DataConfig(**data))
    return [r if isinstance(r, Reject) else (r.source, r.target) for r in records]


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


TABLE = [("source", "target"), *PAIRS]


@pytest.mark.parametrize(
    "content",
    [
        as_csv(TABLE),
        as_csv(TABLE).encode("utf-8-sig"),
        as_csv(TABLE, delimiter="\t").encode("utf-16"),
        as_csv(TABLE, delimiter="\t", quoting=csv.QUOTE_ALL),
        "\n".join(map("\t".join, TABLE)),
        "sep=;\n" + as_csv(TABLE, delimiter=";", lineterminator="\r"),
        as_csv([("My corpus", ""), ("", ""), (" Source", "TARGET "), *PAIRS, ("", "")]),
        as_csv(TABLE[:2]) + "\ufeff" + as_csv([TABLE[0], *TABLE[2:]]),
        as_csv([(b, "x", a) for a, b in TABLE]),
        "\n".join(f"{a}\t{b}\tCC-BY" for a, b in PAIRS),
        "\n".join(json.dumps({"source": a, "target": b}) for a, b in PAIRS),
        json.dumps([{"Input": a, "Output": b} for a, b in PAIRS], indent=2),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    name = {"[": "a.json", "{": "a.jsonl"}.get(content[:1], "a.txt")
    assert pairs(tmp_path / name, content) == PAIRS


def test_utf_16_without_its_mark_is_asked_for(tmp_path):
    with pytest.raises(UserError, match=r"line 1: this is not utf-8.*data\.encoding.*utf-16-le"):
        pairs(tmp_path / "a.csv", as_csv(TABLE).encode("utf-16-le"))
    assert pairs(tmp_path / "a.csv", encoding="utf-16-le") == PAIRS


def test_json_under_another_name_is_not_split_at_its_commas(tmp_path):
    with pytest.raises(UserError, match=r"holds JSON.*\.jsonl"):
        pairs(tmp_path / "a.txt", '{"source": "a", "target": "b"}')


def test_parquet_with_nested_columns(tmp_path):
    rows = [{"translation": {"en": a, "de": b}} for a, b in PAIRS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    assert pairs(tmp_path, source_column="translation.en", target_column="translation.de") == PAIRS


def test_a_code_page_is_asked_for_and_never_guessed(tmp_path):
    with pytest.raises(UserError, match=r"line 2: this is not utf-8.*data\.encoding"):
        pairs(tmp_path / "a.csv", as_csv(TABLE).encode("cp1252"))
    assert pairs(tmp_path / "a.csv", encoding="cp1252") == PAIRS


def test_a_first_row_that_may_be_a_header_is_not_guessed_at(tmp_path):
    with pytest.raises(UserError, match=r"Its columns are: en, de\.\nSet data.source_column"):
        pairs(tmp_path / "a.tsv", "en\tde\nHi.\tHallo.\n")
    assert pairs(tmp_path / "a.tsv", source_column="de", target_column="en") == [("Hallo.", "Hi.")]
    assert pairs(tmp_path / "a.tsv", header=False, source_column=2)[0] == ("de", "en")


def test_bad_rows_are_rejected_by_line(tmp_path):
    found = pairs(tmp_path / "a.csv", 'source,target\n"a\nb",c\nd,e,f\ng\n')
    assert found[0] == ("a\nb", "c")
    assert [reject[:2] for reject in found[1:]] == [(4, "malformed"), (5, "no_text")]
    found = pairs(
        tmp_path / "a.jsonl", '{"source": 1.50, "target": 7}\n\n{"source\n{"source": [1]}'
    )
    assert found[0] == ("1.50", "7")
    assert [reject[:2] for reject in found[1:]] == [(3, "malformed"), (4, "malformed")]


def test_a_key_missing_from_the_first_object_costs_only_that_row(tmp_path):
    reject, pair = pairs(tmp_path / "a.jsonl", '{"source": "a"}\n{"source": "b", "target": "c"}')
    assert (reject[:2], pair) == ((1, "no_text"), ("b", "c"))


def sources(path):
    return [record.source for record in read_pairs(path, "input", DataConfig())[1]]


def test_each_line_of_a_gzipped_text_file_is_one_source(tmp_path):
    lines = ["When it rains hard, stay in.", "If it clears up, go out."]
    (tmp_path / "in.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert sources(tmp_path / "in.txt.gz") == lines


def test_a_lone_quote_does_not_stall_a_long_table_of_one_column(tmp_path):
    lines = ['a 12" record', *["and one more line of a few words"] * 2000]
    (tmp_path / "in.tsv").write_text("\n".join(["source", *lines]))
    scanned, profiler = [], sys.getprofile()

    def note_a_strings_method(frame, event, function):
        if event == "c_call" and isinstance(text := getattr(function, "__self__", None), str):
            scanned.append(text.count("few words"))

    sys.setprofile(note_a_strings_method)
    try:
        assert sources(tmp_path / "in.tsv") == lines
    finally:
        sys.setprofile(profiler)
    assert 1 <= sum(scanned) / len(lines) < 100  # 1,000 more if each line rereads those before it


def test_an_unclosed_quote_in_a_csv_is_named(tmp_path):
    with pytest.raises(UserError, match="line 2: a quoted cell"):
        pairs(tmp_path / "a.csv", 'source,target\na,"b\nc,d\n')


cells = st.text("ab \"',;|\\é\u2028", min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    assert pairs(path, as_csv([("source", "target"), *rows], delimiter=delimiter)) == rows


@given(
    st.binary() | st.text('{}[]":,\t\n\r sourcetag\0').map(lambda text: "source,target\n" + text)
)
def test_no_bytes_cause_a_traceback(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    try:
        found = pairs(path, content)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert all(isinstance(row, Reject) or all(row) for row in found)


def release(folder, sentences, columns="client_id path sentence up_votes locale", name="train"):
    lines = [columns.split()]
    for number, sentence in enumerate(sentences):
        write_tone(folder / f"clips/{number}.mp3", 0.1)
        cells = {"path": f"{number}.mp3", "sentence": sentence, "locale": "de"}
        lines.append([cells.get(column, "1") for column in lines[0]])
    (folder / f"{name}.tsv").write_text("".join("\t".join(line) + "\n" for line in lines))
    return folder


def clips(path, split="train", **data):
    return list(read_speech(path, split, DataConfig(**data))[1])


@pytest.mark.parametrize(
    "columns",
    ["client_id path sentence", "client_id path sentence_id sentence sentence_domain locale"],
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (['"Lone quote', "middle", 'ends with one"'], None),
        (['"After Lately" began.', 'A "b" c', '"Whole, quoted."'], None),
        (['"Whole, quoted."', "plain"], None),
        (['"""Text?"""', '"a ""b"" c"', "plain"], ['"Text?"', 'a "b" c', "plain"]),
    ],
)
def test_common_voice_rows_match_lines_in_both_styles(tmp_path, columns, written, meant):
    found = clips(release(tmp_path, written, columns))
    assert [(c.line, c.target) for c in found] == list(enumerate(meant or written, 2))


def test_a_release_folder_gives_each_split_its_table(tmp_path):
    for name in ("train", "dev", "test", "validated"):
        release(tmp_path / "de", [name], name=name)
    assert clips(tmp_path)[0].target == "train"
    (dev,) = clips(tmp_path / "de", "eval")
    assert (dev.target, dev.language, dev.audio) == (
        "dev",
        "de",
        f"{tmp_path}/de/clips/0.mp3",
    )


def test_audio_is_found_by_windows_paths_and_under_a_root(tmp_path):
    wav = write_tone(tmp_path / "store/a/1.wav")
    (tmp_path / "a.csv").write_text("a\\1.wav,Hello\n")
    assert clips(tmp_path / "a.csv")[0].reason == "missing"
    assert clips(tmp_path / "a.csv", audio_root=str(tmp_path / "store"))[0].audio == str(wav)


def test_beir(tmp_path):
    corpus = [{"_id": "d1", "title": "T", "text": "one"}, {"_id": "d2", "text": "two"}]
    write_rows(tmp_path / "corpus.jsonl", corpus)
    write_rows(
        tmp_path / "queries.jsonl", [{"_id": "q1", "text": "a?"}, {"_id": "q2", "text": "b?"}]
    )
    (tmp_path / "qrels").mkdir()
    header = "query-id\tcorpus-id\tscore\n"
    (tmp_path / "qrels/train.tsv").write_text(
        header + "q1\td1\t1\nq1\td2\t0\nq1\td9\t1\nq2\td1\tNaN\n"
    )
    (tmp_path / "qrels/test.tsv").write_text(header + "q2\td1\t1\nq2\td2\t2\n")

    *training, reject, unscored = read_retrieval(tmp_path, "train", DataConfig())[1]
    assert [(r.source, r.target) for r in training] == [
        ("T one", "d1"),
        ("two", "d2"),
        ("a?", "d1"),
    ]
    assert (reject.file, reject.line) == (str(tmp_path / "qrels/train.tsv"), 4)
    assert unscored[:2] == (5, "malformed")
    for path in (tmp_path, tmp_path / "qrels/test.tsv"):
        (query,) = read_retrieval(path, "eval", DataConfig())[1]
        assert (query.source, query.target) == ("b?", ["d1", "d2"])


def test_rows_above_what_seems_a_header_are_not_taken_for_a_title(tmp_path):
    rows = [*PAIRS[:2], ("Question", "Answer"), PAIRS[2]]
    *above, last = pairs(tmp_path / "a.csv", as_csv(rows))
    assert ([reject.line for reject in above], last) == ([1, 2], PAIRS[2])
    assert "data.header=false" in above[0].remedy
    assert pairs(tmp_path / "a.csv", header=False) == rows
