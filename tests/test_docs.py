import re
import shlex
from pathlib import Path

import pytest

import whisper_ray
from scripts import what_fits
from scripts.config_reference import reference
from whisper_ray.config import load_config

ROOT = Path(__file__).parents[1]
JOBS = sorted(set(ROOT.glob("jobs/*.yaml")) - set(ROOT.glob("jobs/runtime-env*")))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_config_page_is_the_schemas():
    assert (ROOT / "docs/config.md").read_text() == reference()


@pytest.mark.parametrize("job", JOBS, ids=lambda path: path.name)
def test_ready_configs_load(job):
    config = load_config(job)
    assert config.model and config.output and config.data.train


def test_documented_commands_parse(monkeypatch):
    monkeypatch.chdir(ROOT)
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    commands = re.findall(
        rf"(?:^whisper-ray|-m whisper_ray) (?:{'|'.join(whisper_ray.__all__)}) (.*)",
        text,
        re.MULTILINE,
    )
    assert len(commands) > 5
    for command in commands:
        words = shlex.split(command, comments=True)
        load_config(*(word for word in words if word != "--json" and not word.startswith("runs/")))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_table_of_what_fits_is_the_planners():
    assert what_fits.table() in (ROOT / "docs/memory.md").read_text()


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
