import ast
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest
import transformers
import yaml
from typer.testing import CliRunner

import whisper_ray
from benchmarks import record
from scripts.config_reference import reference
from tests.support import write_rows, write_tone
from whisper_ray.cli import app
from whisper_ray.config import Config, flatten, load_config
from whisper_ray.data.readers import custom
from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tuning.space import Space

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
JOBS = sorted(set(ROOT.glob("jobs/*.yaml")) - set(ROOT.glob("jobs/runtime-env*")))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("CHANGELOG.md")]
PAGES += sorted(DOCS.rglob("*.md"))
KEYS = set(flatten(Config().model_dump()))
SECTIONS = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
TOP_KEYS = "|".join(key for key in KEYS if "." not in key)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NOT_A_KEY = re.compile(r".*\.(jsonl?|tsv|txt|html|py|md|yaml|db|log|pyfunc)")
ALIGNED_FILES = {f"train.{side}" for side in ("src", "tgt", "source", "target", "en", "de")}


def each(files):
    return pytest.mark.parametrize("file", files, ids=lambda path: str(path.relative_to(ROOT)))


def blocks(page, language):
    return [code for kind, code in FENCE.findall(page.read_text()) if kind == language]


def configs(page):
    """Blocks that are marked as YAML, or that begin with a config key however they are marked."""
    starts = re.compile(rf"(\s*#.*\n)*\s*({SECTIONS}|{TOP_KEYS})(\.[\w.]+)?:\s")
    found = FENCE.findall(page.read_text())
    return [code for kind, code in found if kind in ("yaml", "yml") or starts.match(code)]


def assert_is_taken(file):
    """Each key that it shows has an effect, and a sweep would accept its space."""
    config = load_config(file)
    loaded = flatten(config.model_dump(exclude_unset=True))
    shown = flatten(yaml.safe_load(file.read_text()))
    assert shown and [key for key in shown if key not in loaded] == []
    if config.tune.space:
        Space.of(config, config, examples=1000)
    return config


def prose(page):
    return FENCE.sub("", page.read_text())


def spans(text):
    return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", text)]


def first_cells(text):
    """The code in the first column of its tables."""
    cells = re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
    return [span for cell in cells for span in spans(cell)]


def commands(file):
    """Each one's words after the program's name. A config has them in its comments."""
    if file.suffix == ".yaml":
        scripts = ["\n".join(re.findall(r"^#  +(.*)", file.read_text(), re.MULTILINE))]
    else:
        scripts = blocks(file, "sh") + spans(prose(file))
    lines = "\n".join(scripts).replace("\\\n", "")
    found = re.findall(r"(?:(?:^ *|bin/|-- +)whisper-ray|-m whisper_ray) (.+)", lines, re.MULTILINE)
    return [shlex.split(command, comments=True) for command in found]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {name + f"-{n}" * bool(n) for name, count in counts.items() for n in range(count)}


def links(page):
    """Each relative link's file and anchor."""
    found = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def strings_in_the_source():
    """The parser joins a message that is written over several lines."""
    trees = (ast.parse(file.read_text()) for file in ROOT.glob("whisper_ray/**/*.py"))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_the_config_page_is_the_schemas():
    assert (ROOT / "docs/config.md").read_text() == reference()


def test_the_benchmarks_page_shows_every_stored_result_as_it_is():
    page = record.PAGE.read_text()
    shown = re.findall(r"<!-- result: (.*) -->", page)
    assert sorted(shown) == sorted(file.stem for file in record.RESULTS.iterdir())
    assert record.with_results(page.replace("| 0 |", "| 1 |")) == page


@pytest.mark.parametrize("job", JOBS, ids=lambda path: path.name)
def test_ready_configs_load(job):
    config = assert_is_taken(job)
    assert config.model and config.output and config.data.train


@each(PAGES + JOBS)
def test_documented_commands_parse(file, monkeypatch):
    class Loaded(Exception):
        """The verb has its config, and would now start work."""

    def load_and_stop(*sources):
        load_config(*sources)
        raise Loaded

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("whisper_ray.config.load_config", load_and_stop)
    for words in commands(file):
        # A config under runs/ is one that an earlier command wrote.
        result = CliRunner().invoke(app, [word for word in words if not word.startswith("runs/")])
        is_help = "--help" in words and result.exit_code == 0
        assert is_help or isinstance(result.exception, Loaded), (words, result.output)


@each([ROOT / "README.md", *sorted(DOCS.glob("jobs/*.md")), *JOBS])
def test_commands_are_found_where_they_are_known_to_be(file):
    assert commands(file)


def test_configs_are_found_where_they_are_known_to_be():
    assert all(configs(DOCS / name) for name in ("data.md", "tuning.md", "from-trainer.md"))


@each([page for page in PAGES if configs(page)])
def test_documented_configs_load(file, tmp_path):
    for block in configs(file):
        (tmp_path / "config.yaml").write_text(block)
        assert_is_taken(tmp_path / "config.yaml")


@each(PAGES)
def test_keys_in_the_text_are_the_schemas(file):
    for span in spans(prose(file)):
        if re.match(rf'([a-z]+\.[\w.]+|{TOP_KEYS})=(?!")', span):  # with a quote, it is Python
            load_config(*re.split(r" (?=[\w.]+=)", span))
        elif re.fullmatch(rf"({SECTIONS})\.[\w.]+", span) and not NOT_A_KEY.fullmatch(span):
            assert ".".join(span.split(".")[:2]) in KEYS | ALIGNED_FILES


@each(PAGES)
def test_links_lead_somewhere(file):
    for target, anchor in links(file):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_quoted_messages_are_in_the_source():
    fragments, strings = first_cells(prose(DOCS / "troubleshooting.md")), strings_in_the_source()
    assert len(fragments) > 20
    assert [part for part in fragments if not any(part in text for text in strings)] == []


def test_the_trainers_arguments_exist():
    page = DOCS / "from-trainer.md"
    text = re.sub(r"\| Elsewhere in the script.*?\n\n", "", prose(page), flags=re.DOTALL)
    named = re.findall(r"(\w+)=", blocks(page, "python")[0]) + first_cells(text)
    assert set(named) <= {field.name for field in fields(transformers.Seq2SeqTrainingArguments)}


def test_the_example_of_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(custom, "registered", {})
    monkeypatch.chdir(tmp_path)
    write_tone(tmp_path / "interview.wav", seconds=5)
    (tmp_path / "interview.labels").write_text("0.5\t2\tGood morning.\n2.5\t4.5\tCome in.\n")
    exec(blocks(DOCS / "extending.md", "python")[0], names := {})
    assert names["report"]["kept"] == 2
    assert names["report"]["hours"] * 3600 == pytest.approx(3.5)


def test_the_example_of_a_task(mt5, tmp_path):
    exec(blocks(DOCS / "extending.md", "python")[1], names := {})
    task = names["LabelTask"](ModelFiles.find(str(mt5)), TaskSpec())
    rows = [{"source": "A fine boat.", "target": "good"}, {"source": "It sank.", "target": "bad"}]
    index = task.index(write_rows(tmp_path / "train.jsonl", rows), "train")
    assert task.encode(task.arrange(index.examples([0, 1]), None)).examples == 2
    assert task.score(["good", "bad"], ["Good", "good"]) == {task.metric: 0.5}


def test_the_table_of_what_fits_is_the_planners():
    """In a process of its own, because ZeRO-3 replaces torch's `linear` for good in this one."""
    table = subprocess.check_output([sys.executable, ROOT / "scripts/what_fits.py"], text=True)
    assert "whisper-small" in table and table in (ROOT / "docs/memory.md").read_text()


@pytest.mark.parametrize(
    ("job", "gpu", "host_gib"),
    [
        ("whisper-large-t4-offload", "t4", 64),
        ("whisper-large-t4-lora", "t4", 12),
        ("mt5-xl-retrieval", "a100-80gb", 64),
    ],
)
def test_ready_configs_fit_the_hardware_that_they_name(job, gpu, host_gib):
    hardware = {"gpu": gpu, "host_gib": host_gib}
    assert whisper_ray.plan(ROOT / f"jobs/{job}.yaml", "data.train=null", hardware=hardware)["fits"]


@each(sorted(ROOT.glob("benchmarks/*/[!_]*.py")))
def test_what_a_benchmark_imports_from_us_exists(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("whisper_ray", "tests")):
            for name in node.names:
                found = hasattr(import_module(node.module), name.name)
                assert found or import_module(f"{node.module}.{name.name}")
