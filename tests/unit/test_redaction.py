import logging
import sys
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import whisper_ray
from tests.support import write_rows
from whisper_ray.cli import app
from whisper_ray.cluster.logs import logged_to
from whisper_ray.commands import check
from whisper_ray.config import load_config
from whisper_ray.errors import UserError

ADDRESSES = [
    "https://me:hunter2@host/m",
    "s3://KEY:hunter2@bucket/x",
    "s3://KEY:12/hunter2@bucket/x",
    "gs://KEY:hunter2@hunter2#hunter2?hunter2 hunter2@bucket/x",
    "file://me:hunter2@host/x",
    "s3:/KEY:hunter2@bucket/x",
    "cache::s3://KEY:hunter2@bucket/x",
    "https://hunter2@host/m",
    "https://host/x?X-Amz-Credential=hunter2&X-Amz-Signature=hunter2",
    "https://host/x?sv=1&sig=hunter2",
    "s3://bucket/x?X-Amz-Signature=hunter2",
    "s3://bucket/x?access_key=hunter2&secret_key=hunter2&session_token=hunter2",
    "s3://bucket/x?endpoint_override=http://me:hunter2@host:9000",
    "s3://bucket/x?endpoint_override=me:hunter2@host:9000",
    "s3://bucket/x?endpoint_override=http%3A%2F%2Fme%3Ahunter2%40host",
]
KEYS = ["model", "eval.against", "export.to", "export.push_to", "output", "data.train"]
KEYS += ["data.audio_root", "data.eval.path", "augment.noise_folder", "train.seed", "modle"]


def all_of(error):
    """Even the links of its chain that a traceback leaves out."""
    own = "".join(traceback.format_exception_only(error)) + repr(error)
    return own + "".join(all_of(link) for link in (error.__cause__, error.__context__) if link)


def refusal(*sources):
    with pytest.raises(whisper_ray.UserError) as error:
        whisper_ray.train(*sources)
    return all_of(error.value)


@pytest.mark.parametrize("address", ADDRESSES)
def test_an_address_with_a_secret_is_refused_without_it(address, tmp_path):
    for key in KEYS:
        message = refusal({key: address})
        assert "hunter2" not in message and key.removesuffix(".path") in message
    (tmp_path / "job.yaml").write_text(f"model: {address}: [")
    for source in (
        address,
        tmp_path / address,
        tmp_path / "job.yaml",
        {address: 1},
        {"tune.space.model": [address]},
        {"tune.space.data.train": [[{"path": address}]]},
        f"data.train=[a, {address}",
    ):
        assert "hunter2" not in refusal(source)


@given(st.text("/@#?:&= %'\"\\[]{},.é1", max_size=6), st.sampled_from(["https", "s3"]))
def test_a_password_may_hold_anything(odd, scheme):
    message = refusal(f"model={scheme}://me:hunter2{odd}hunter2@host/m")
    assert "hunter2" not in message and "credentials in the environment" in message


@pytest.mark.parametrize(
    "words",
    [
        ["model=https://me:hunter2@host/m"],
        ["train", "--https://me:hunter2@host/m"],
        ["train", "model=https://me:hunter2", "hunter2@host/m", "--json"],
        ["plan", "model=me:hunter2@host/m", "--json"],
        ["check", "data.train=me:hunter2@host/m", "--json"],
        ["train", "hf_" + "hunter2" * 5, "--json"],
    ],
)
def test_the_command_quotes_no_secret(words):
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 2
    assert "hunter2" not in result.stdout + result.stderr


def test_an_unknown_scheme_is_told_what_to_do():
    assert "download" in refusal("model=https://host/model")


def test_plain_addresses_are_taken(tmp_path):
    for address in (
        "hf://datasets/owner/name@main/a.csv",
        "s3://bucket/me@home/12:30/key=1?endpoint_override=http://127.0.0.1:9000&region=eu",
        "s3://bucket?endpoint_override=[::1]:9000&scheme=http",
        f"{tmp_path}/12:30@home/q&key=a.csv",
    ):
        config = load_config({"model": address, "data.train": address, "output": address})
        assert config.model == config.data.train == config.output == address


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        ("HF_TOKEN", "hunter2", "the token hunter2 is not valid"),
        ("AWS_SECRET_ACCESS_KEY", "a/hunter2", "signed with a/hunter2"),
        ("HF_ENDPOINT", "https://me:1 hunter2@hub", "no answer from https://me:1 hunter2@hub/api"),
        ("RAY_ADDRESS", "me:hunter2@head:6379", "cannot reach me:hunter2@head:6379"),
        ("MLFLOW_TRACKING_URI", "postgresql://me:p@hunter2@db/x", 'no host "hunter2@db"'),
        ("UNRELATED", "", "GET https://me:hunter2 hunter2@host/a?Signature=hunter2 failed"),
    ],
)
@pytest.mark.parametrize("kind", [ValueError, whisper_ray.UserError])
def test_a_librarys_error_loses_its_secret(monkeypatch, capsys, name, value, quoted, kind):
    def fail(config, terminal):
        terminal.warn(quoted)
        print(quoted, file=sys.stderr)
        raise kind(quoted) from OSError(quoted)

    monkeypatch.setenv(name, value)
    monkeypatch.setattr(check, "check", fail)
    with pytest.raises(whisper_ray.WhisperRayError) as error:
        whisper_ray.check()
    assert error.value.exit_status == (1 if kind is ValueError else 2)
    shown = all_of(error.value) + capsys.readouterr().err
    assert "hunter2" not in shown and "OSError" in shown


def test_an_error_with_no_secret_is_left_as_it_is(monkeypatch):
    def fail(config, terminal):
        raise KeyError("a") from OSError("b")

    monkeypatch.setattr(check, "check", fail)
    with pytest.raises(KeyError) as error:
        whisper_ray.check()
    assert isinstance(error.value.__cause__, OSError)


def test_the_log_holds_no_secret(tmp_path, monkeypatch):
    logger = logging.getLogger("chatty")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler()])
    with logged_to(tmp_path / "ray.log", "chatty"):
        print("from s3://KEY:hunter2@bucket/a")
        logger.error("from https://host/a?sig=hunter2")
    assert (tmp_path / "ray.log").read_text() == "from s3://bucket/a\nfrom https://host/a?sig=...\n"


@pytest.mark.parametrize("part", ["a://a:", "a://a:b ", "?key", "a:/", "endpoint_override=a", "a"])
def test_a_long_message_is_redacted(part):
    """A pattern that backtracks would take hours over these."""
    text = "@ " + part * 100_000 + " https://me:hunter2@host"
    assert "hunter2" not in str(whisper_ray.UserError(text))


def test_a_row_that_names_a_signed_address_is_rejected_without_it(tmp_path):
    row = {"path": "https://host/a.wav?X-Amz-Signature=0123secret", "text": "Aft."}
    table = write_rows(tmp_path / "train.jsonl", [row])
    with pytest.raises(UserError, match=r"line 1: https://host/a\.wav comes with") as refusal:
        whisper_ray.check({"data.train": table, "check.to": tmp_path})
    stored = (tmp_path / "rejects.jsonl").read_text()
    assert "0123secret" not in f"{refusal.value} {refusal.value.report} {stored}"
