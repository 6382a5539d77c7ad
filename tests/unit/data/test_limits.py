"""What is past a stated limit is refused by name, and what is within it is read."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import speech_index
from tests.support.formats import write
from tests.unit.data.test_readers import pairs
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files import textfile
from whisper_ray.data.readers.tables.json_rows import json_rows
from whisper_ray.errors import UserError


def nested(depth):
    return '{"source": "a", "target": "b", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def parquet(table):
    pyarrow.parquet.write_table(table, file := io.BytesIO(), store_schema=False)
    return file.getvalue()


def with_a_long_header():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a" * 2**15))
    return file.getvalue()


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
REPEATED = pa.DictionaryArray.from_arrays([0] * 4100, ["x" * 2**20])
GRID = '"ooTextFile" "TextGrid" 0 9 <exists> 1 "IntervalTier" "a" 0 9 1000001'
PAST = {
    "100 deep": {"train.jsonl": nested(101)},
    "nested over 100": {"train.json": f"[{nested(5000)}]"},
    "line 2 has over 10,000 columns": {"train.csv": "path,text\na,b" + "," * 9999},
    "line 1 has over 10,000 columns": {"train.jsonl": json.dumps(dict.fromkeys(range(10_001)))},
    "1,000,000 lines": {"train.csv": 'path,text\na,"' + "\n" * 1_000_001},
    "500,000 values": {"README.md": f"---\n{ALIASES}---\n"},
    "32 levels": {"README.md": f"---\na: {'[' * 32}{']' * 32}\n---\n"},
    "over 32 levels": {"README.md": f"---\na: {'[' * 2000}{']' * 2000}\n---\n"},
    "64 deep": {"a/" * 65 + "a.wav": ""},
    "32,768 bytes": {"0.tar": with_a_long_header()},
    "row group of 4.0 GiB": {"train.parquet": parquet(pa.table({"text": REPEATED}))},
    "500,000 cues": {"a.wav": "", "a.srt": "-->\n" * 500_001},
    "1,000,000 intervals": {"a.wav": "", "a.TextGrid": GRID},
}


@pytest.mark.parametrize("message", PAST)
def test_an_input_past_a_limit_is_refused(message, tmp_path):
    with pytest.raises(UserError, match=f"{message}.*limit"):
        speech_index(write(tmp_path, PAST[message]))


def test_what_is_at_a_limit_is_read(tmp_path):
    assert pairs(tmp_path / "a.jsonl", nested(100)) == [("a", "b")]
    assert pairs(tmp_path / "a.csv", "source,target\na,b" + "," * 9998) == [("a", "b")]
    write(tmp_path, {"a/" * 64 + "train.parquet": parquet(pa.table({"src": ["a"], "tgt": ["b"]}))})
    assert pairs(tmp_path) == [("a", "b")]


def test_an_item_that_never_ends_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: an item is over"):
        pairs(tmp_path / "a.json", '[\n{"source": "' + "a" * (textfile.LONGEST_LINE + 99))


values = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(values, max_size=4), st.sampled_from([None, 1]), st.integers(1, 40), st.data())
def test_an_array_read_in_pieces_is_what_json_reads(tmp_path_factory, items, indent, piece, data):
    text, file = json.dumps(items, indent=indent), tmp_path_factory.getbasetemp() / "pieces.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(textfile, "PIECE", piece)
        file.write_text(text)
        found = [item for _, item in json_rows(file, DataConfig())]
        assert found == json.loads(text, parse_float=str)
        file.write_text(text[: data.draw(st.integers(1, len(text) - 1))])
        with pytest.raises(UserError, match="not valid JSON"):
            list(json_rows(file, DataConfig()))
