from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.errors import UserError


def test_later_sources_win(tmp_path):
    (tmp_path / "a.yaml").write_text("train:\n  seed: 1\n  epochs: 2\ntrain.learning_rate: 1e-4\n")
    config = load_config(tmp_path / "a.yaml", "train.seed=3", {"train": {"batch_size": 4}})
    assert (config.train.seed, config.train.epochs, config.train.batch_size) == (3, 2, 4)
    assert config.train.learning_rate == 1e-4
    assert load_config(config, "train.seed=null").train.seed == 0


def test_text_stays_text(tmp_path):
    (tmp_path / "a.yaml").write_text("data:\n  language: no\nmodel: 007\n")
    config = load_config(tmp_path / "a.yaml", "text.prefix=a=b: ")
    assert (config.data.language, config.model, config.text.prefix) == ("no", "007", "a=b: ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("text:\r\n  prefix: 'ü: '\r\n".encode(encoding))
    assert load_config(tmp_path / "a.yaml").text.prefix == "ü: "


def test_paths_become_absolute():
    assert load_config("output=runs/a").output == str(Path.cwd() / "runs/a")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.learning_rte=1", "Did you mean train.learning_rate?"),
        ("epochs=1", "Did you mean train.epochs?"),
        ("train=1", "train is a section"),
        ("zero.stage=4", "zero.stage=4: should be less than or equal to 3, or should be 'auto'"),
        ("train.learning_rate=nan", "train.learning_rate=nan"),
        ("absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_a_bad_word_is_explained(word, message):
    with pytest.raises(UserError) as error:
        load_config(word)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: a\ntrain:\n  epoch: 2\n", "line 3: train.epoch is not a config key"),
        ("train:\n  seed: x\n", "line 2: train.seed=x"),
        ("train:\n  seed: 1\ntrain.seed: 2\n", "line 3: train.seed is set twice"),
        ("train:\n\tseed: 1\n", "line 2: not valid YAML"),
        ("data:\n  language: [a, b]\n", "line 2: data.language takes one value"),
    ],
)
def test_a_bad_file_is_explained_by_line(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "a.yaml")


@given(st.sampled_from(sorted(flatten(Config().model_dump()))), st.text())
def test_any_value_is_taken_or_refused_by_its_key(key, value):
    try:
        config = load_config(f"{key}={value}")
    except UserError as error:
        assert key in str(error)
    else:
        assert load_config(config.model_dump()) == config


def test_a_uri_is_kept_and_one_with_a_password_is_refused_without_it():
    assert load_config("output=s3://bucket/run").output == "s3://bucket/run"
    assert load_config("output=file:///runs/a").output == "/runs/a"
    with pytest.raises(UserError, match="credentials in the environment") as error:
        load_config("output=s3://me:hunter2@bucket/run")
    assert "hunter2" not in str(error.value)


def test_null_restores_a_section_and_an_empty_heading_does_not(tmp_path):
    earlier = ("lora.rank=2", "train.seed=1", "tune.space.train.seed=1,2")
    assert load_config(*earlier, "lora=null", "tune=null") == load_config("train.seed=1")
    (tmp_path / "a.yaml").write_text("train:\n  # seed: 2\nlora: null\n")
    config = load_config(*earlier, tmp_path / "a.yaml")
    assert (config.train.seed, config.lora.rank) == (1, None)


def test_a_corpus_keeps_the_keys_that_came_before_its_path():
    words = ["data.train.split=other", "data.train=/a"]
    assert load_config(*words) == load_config(*words[::-1])
    assert load_config(*words[::-1], "data.train=/b").data.train == "/b"
