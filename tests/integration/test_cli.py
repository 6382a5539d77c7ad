import json
import subprocess
import sys
from importlib import metadata

import pytest
from typer.testing import CliRunner

from tests.support import DEMO, demo_clips, sentence_pairs, write_rows
from whisper_ray.cli import app
from whisper_ray.config.verbs import VERBS
from whisper_ray.data.readers import custom
from whisper_ray.python.settings import configured
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.lock import locked


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_check_prints_one_json_object(whisper):
    result = run("check", f"model={whisper}", f"data.train={DEMO}", "data.language=en", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (report["rows"], report["kept"], report["rejected"]) == (192, 192, {})
    assert report["hours"] == pytest.approx(594 / 3600, rel=0.01)


def test_check_shows_each_fault_and_one_example_of_a_filter(whisper, tmp_path):
    gone = [{"path": f"gone{n}.mp3", "text": "x"} for n in range(2)]
    table = write_rows(tmp_path / "a.jsonl", demo_clips(40) + gone)
    words = [f"model={whisper}", f"data.train={table}", "data.language=en", "data.max_rejected=0.5"]
    report = json.loads(run("check", *words, "data.max_seconds=3", "--json").stdout)
    assert report["rejected"]["duration"] > 1
    lines = run("check", *words, "data.max_seconds=3").stdout.splitlines()
    shown = [line for line in lines if line.startswith("  line ")]
    assert ["gone" in line for line in shown] == [True, True, False]


@pytest.mark.parametrize("verb", ["check", "train"])
def test_too_many_rejects_stop_before_any_work(whisper, tmp_path, verb):
    gone = [{"path": f"gone{n}.mp3", "text": "x"} for n in range(3)]
    table = write_rows(tmp_path / "a.jsonl", demo_clips(1) + gone)
    result = run(
        verb, f"model={whisper}", f"data.train={table}", f"output={tmp_path}/run", "--json"
    )
    assert result.exit_code == 2
    assert f"{table}, line 2: gone0.mp3 is missing (and 2 more of 4 rows)" in result.stderr
    assert "data.audio_root" in json.loads(result.stdout)["error"]
    assert not (tmp_path / "run").exists()


def test_check_needs_no_model_to_tell_the_task(tmp_path):
    for rows in (sentence_pairs(3), [{"text_id": 1, "text": "a"}] * 3, demo_clips(3)):
        result = run("check", f"data.train={write_rows(tmp_path / 'a.json', rows)}", "--json")
        assert json.loads(result.stdout)["kept"] == 3


def test_an_output_in_use_or_someone_elses_is_refused(mt5, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", sentence_pairs(3))
    words = ("train", f"model={mt5}", f"data.train={table}", f"output={tmp_path}")
    with locked(tmp_path):
        assert "Another run is writing" in run(*words).stderr
    (tmp_path / "config.yaml").write_text("mine")
    assert "would be overwritten" in run(*words).stderr
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_fp16_is_refused_for_t5(mt5, tmp_path):
    result = run("train", f"model={mt5}", f"output={tmp_path}", "train.precision=fp16")
    assert (result.exit_code, "T5 models overflow in fp16" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "status", "answer"),
    [
        (["--help"], 0, "Commands:"),
        (["train", "bad.key=1"], 2, "bad.key is not a config key"),
        (["tune", "tune.space.output=a,b"], 2, "must be the same for every trial"),
        (["check", f"data.train={DEMO}", "data.cache=false", "--json"], 0, '"kept": 192'),
    ],
)
def test_quick_answers_import_neither_torch_nor_ray(words, status, answer):
    code = (
        "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules));"
        "runpy.run_module('whisper_ray', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == status
    assert answer in done.stdout + done.stderr  # one that failed early would import nothing
    imported = set(done.stdout.splitlines()[-1].split())
    assert "typer" in imported
    assert not imported & {"torch", "ray", "transformers", "mlflow"}


def test_late_imports_hide_nothing_from_a_program():
    code = "import typing, whisper_ray as w; typing.get_type_hints(w.train); w.Config()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_version_is_printed():
    assert run("--version").stdout.strip() == metadata.version("whisper-ray")


def test_check_shows_faults_before_filters_and_names_their_file(tmp_path):
    clips = demo_clips(30)
    first = write_rows(tmp_path / "a.jsonl", clips)
    second = write_rows(tmp_path / "b.jsonl", [*clips, {"path": "gone.mp3", "text": "x"}])
    output = run("check", f"data.train=[{first}, {second}]").stdout
    assert f"{second}, line 31: gone.mp3 is missing" in output
    assert "Every rejected row" in output
    assert (
        "Every rejected row"
        not in run("check", f"data.train={first}", f"check.to={tmp_path}").stdout
    )


def test_a_readers_own_error_names_its_row_and_its_line(tmp_path, monkeypatch):
    def read(path):
        yield demo_clips(1)[0]
        yield {}["audio"]

    monkeypatch.setitem(custom.registered, "mine", custom.Reader(lambda path: True, read))
    result = run("check", "task=speech", f"data.train={tmp_path}", "--json")
    assert result.exit_code == 2
    assert f"row 2: its reader raised KeyError('audio') in {__file__}, line" in result.stderr


@pytest.mark.parametrize("verb", VERBS)
def test_a_verbs_help_has_its_own_keys_and_examples_that_it_takes(verb, tmp_path, monkeypatch):
    shown = run(verb, "-h").stdout
    assert all(key in shown and VERBS[verb].has(key) for key in VERBS[verb].main_keys)
    assert ("train.epochs" in shown) == (verb in ("demo", "train", "tune"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text("model: m")
    (tmp_path / "talks").mkdir()
    for example in VERBS[verb].examples:
        assert f"whisper-ray {verb} {example}".strip() in shown
        terminal = Terminal()
        terminal.warn = pytest.fail
        with configured(verb, example.split(), terminal) as config:
            assert bool(config.data.input) == (verb in ("predict", "label"))


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["predict", "format=srt"], "Did you mean predict.format?"),
        (["export", "fromat=ggml"], "Did you mean export.format?"),
        (["evaluate", "batch_size=4"], "Did you mean eval.batch_size?"),
        (["train", "batch_size=4"], "Did you mean train.batch_size?"),
        (["predict", "data.eval=a.tsv"], "predict does not read data.eval"),
    ],
)
def test_a_wrong_key_is_answered_with_one_that_the_verb_reads(words, hint):
    result = run(*words)
    assert result.exit_code == 2 and hint in result.stderr


def test_the_shell_completes_a_verbs_keys_and_their_values():
    def offered(line):
        variables = {
            "_WHISPER_RAY_COMPLETE": "complete_bash",
            "COMP_WORDS": f"whisper-ray {line}",
            "COMP_CWORD": "2",
        }
        return CliRunner().invoke(app, env=variables, prog_name="whisper-ray").stdout.split()

    assert offered("export export.f") == ["export.format="] and offered("train export.f") == []
    assert offered("export export.format=g") == ["export.format=ggml"]
    assert offered("predict predict.words=") == ["predict.words=true", "predict.words=false"]
