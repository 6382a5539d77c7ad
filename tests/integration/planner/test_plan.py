import json
import re
import shutil
import threading
from functools import partial

import pytest
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import whisper_ray
from tests.support import DEMO, WHISPER, cost_model_for, sentence_pairs, write_rows
from whisper_ray.cli import app
from whisper_ray.config import HardwareConfig, load_config
from whisper_ray.errors import UserError
from whisper_ray.job.specs import layout_spec
from whisper_ray.planner import host_memory
from whisper_ray.planner.hardware import named
from whisper_ray.planner.plan import plan_evaluation
from whisper_ray.tasks.base import Shape
from whisper_ray.tasks.published_shapes import PUBLISHED

large_on_a_t4 = partial(whisper_ray.plan, "model=openai/whisper-large-v2", "hardware.gpu=t4")


def test_whisper_large_fits_a_t4_by_offload_or_by_lora():
    roomy = large_on_a_t4("hardware.host_gib=64")
    assert (roomy["fits"], roomy["offload"], roomy["precision"]) == (True, "optimizer", "fp16")
    assert roomy["parameters"] == 1_543_304_960
    assert roomy["micro_batch_size"] * roomy["accumulation"] >= roomy["batch_size"] == 16
    assert roomy["device_gib"] < 15 and 24 < roomy["host_gib"] < 64

    small = large_on_a_t4("hardware.host_gib=12")
    assert not small["fits"]
    assert small["trained_parameters"] == roomy["trained_parameters"]  # never LoRA by itself
    lora, host, cards = small["remedies"]
    assert "lora.rank=32" in lora and "More cards" in cards
    needed = int(host.split()[-2])
    assert large_on_a_t4(f"hardware.host_gib={needed}")["fits"]

    adapters = large_on_a_t4("hardware.host_gib=12", "lora.rank=32")
    assert (adapters["fits"], adapters["offload"]) == (True, "none")


def test_mt5_xl_is_planned_from_its_config_alone_with_its_own_head(tmp_path):
    """transformers saves this config as tied, which would hide half a billion parameters."""
    hf.MT5Config(d_model=2048, d_ff=5120, num_layers=24, num_heads=32).save_pretrained(tmp_path)
    words = ["hardware.gpu=a100-80gb", "train.batch_size=64", "text.max_source_tokens=256"]
    plan = whisper_ray.plan(*words, model=tmp_path, task="retrieval")
    assert (plan["fits"], plan["parameters"]) == (True, 3_742_619_648)
    assert (plan["precision"], plan["offload"]) == ("bf16", "none")
    all_at_once = ["train.micro_batch_size=64", "train.gradient_checkpointing=false"]
    all_at_once += ["zero.offload=none"]
    fixed = whisper_ray.plan(*words, *all_at_once, model=tmp_path, task="retrieval")
    assert not fixed["fits"] and fixed["device_parts_gib"]["activations"] > 30
    assert "train.micro_batch_size to auto" in fixed["remedies"][0]


def test_a_bucket_adds_its_buffers_and_a_temporary_model():
    settings = ("checkpoint.background=false", "skills.freeze_embedding=false")
    tiny = partial(large_on_a_t4, f"model={WHISPER}", *settings)
    disk, bucket = tiny("output=runs/a"), tiny("output=s3://bucket/a")
    resuming = 0.25 + 2 * 4 * 51_865 * 384 / 2**30  # a block, and the embeddings twice
    assert disk["host_parts_gib"]["saving"] < bucket["host_parts_gib"]["saving"]
    assert bucket["host_parts_gib"]["saving"] == round(resuming, 2)
    assert (disk["temporary_disk_gib"], bucket["temporary_disk_gib"]) == (0, 0.14)


def test_plan_exits_zero_when_nothing_fits():
    words = ["plan", "model=google/mt5-xxl", "hardware.gpu=t4", "hardware.host_gib=8"]
    result = CliRunner().invoke(app, [*words, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["fits"]) == (0, False)
    assert "fits: false" in result.stderr


@settings(max_examples=4)
@given(st.integers(4, 40), st.integers(1, 4))
def test_a_larger_card_never_gets_a_dearer_kind_of_plan(gib, cards):
    def thrift(size):
        hardware = {"gpu": f"{size}gb", "gpus": cards}
        plan = whisper_ray.plan(model="openai/whisper-medium", hardware=hardware)
        assert plan["device_gib"] <= plan["device_available_gib"] or not plan["fits"]
        return not plan["fits"], ["none", "optimizer", "all"].index(plan["offload"])

    assert thrift(2 * gib) <= thrift(gib)


def test_workers_follow_the_windows_and_idle_time_is_reported(whisper):
    plan = partial(whisper_ray.plan, model=whisper, data={"train": DEMO, "language": "en"})
    automatic = plan("hardware.gpu=h100", "hardware.gpus=8")
    assert automatic["workers"] == 2  # sixteen clips of 3 s
    forced = plan("hardware.gpu=h100", "hardware.gpus=8", "workers=8")
    assert automatic["idle_share"] < 0.3 < 0.6 < forced["idle_share"]


@pytest.mark.parametrize(("card", "precision"), [("v100", "fp16"), ("p100", "fp32")])
def test_an_old_card_is_told_the_build_that_it_needs(card, precision):
    plan = whisper_ray.plan(model=WHISPER, hardware={"gpu": card})
    assert plan["precision"] == precision and "CUDA 12.6" in plan["notes"][0]
    assert large_on_a_t4()["notes"] == []


def test_a_large_card_takes_a_whole_update_in_one_pass(whisper):
    plan = whisper_ray.plan("hardware.gpu=h100", "train.batch_size=64", model=WHISPER)
    assert (plan["micro_batch_size"], plan["accumulation"]) == (64, 1)
    assert plan["settings"]["eval.batch_size"] == 128
    short = {"train": DEMO, "language": "en"}
    plan = whisper_ray.plan(
        "hardware.gpu=h100", "train.cuda_graphs=auto", model=whisper, data=short
    )
    assert plan["accumulation"] == 1 and plan["settings"]["train.cuda_graphs"]


def test_t5_gets_fp32_on_a_card_without_bf16_and_a_cpu_gets_an_eta(mt5):
    assert whisper_ray.plan("hardware.gpu=Tesla T4", model=mt5)["precision"] == "fp32"
    here = whisper_ray.plan("device=cpu", "train.max_steps=100", model="google/mt5-small")
    assert here["seconds"] == pytest.approx(100 * here["seconds_per_update"]) != 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hardware.gpu=a100-80"], "Did you mean a100-80gb"),
        (["hardware.gpus=2"], "needs hardware.gpu"),
        (["hardware.gpu=t4", "workers=2"], "needs 2 GPUs"),
        (["hardware.gpu=t4", "train.precision=bf16"], "no bf16"),
        (["zero.offload=all", "zero.stage=2"], "needs zero.stage=3"),
    ],
)
def test_contradictions_are_explained(whisper, words, message):
    with pytest.raises(UserError, match=message):
        whisper_ray.plan(*words, model=whisper)


def test_train_refuses_a_hopeless_job_before_it_needs_weights(mt5, tmp_path, monkeypatch):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).write_bytes((mt5 / name).read_bytes())
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 2**28)
    monkeypatch.setattr(host_memory, "own_bytes", lambda: 0)
    table = write_rows(tmp_path / "a.jsonl", sentence_pairs(4))
    with pytest.raises(UserError, match=r"(?s)does not fit.*\(of 0\.2\).*More host RAM"):
        whisper_ray.train(
            model=tmp_path, device="cpu", data={"train": table}, output=tmp_path / "run"
        )
    assert not [thread for thread in threading.enumerate() if "_fit" in thread.name]  # begun early


def test_idle_cards_hold_shards_before_anything_is_offloaded(whisper, tmp_path):
    shutil.copytree(whisper, tmp_path / "large")
    hf.WhisperConfig(**PUBLISHED["openai/whisper-large-v2"]).save_pretrained(tmp_path / "large")
    words = [f"model={tmp_path}/large", f"data.train={DEMO}", "data.language=en", "hardware.gpus=8"]
    plan = large_on_a_t4(*words, "train.batch_size=4")
    assert (plan["workers"], plan["offload"]) == (8, "none")


def test_the_remedy_of_more_cards_works_as_it_is_worded():
    *_, remedy = large_on_a_t4("hardware.host_gib=12", "zero.offload=optimizer")["remedies"]
    cards, words, gib = re.search(r"(\d+) of them with (.*), and (\d+) GiB", remedy).groups()
    hardware = {"gpus": cards, "host_gib": gib}
    assert large_on_a_t4("zero.offload=optimizer", *words.split(), hardware=hardware)["fits"]


def test_scoring_on_the_host_takes_one_worker_or_is_refused():
    config = load_config()
    cost_model = cost_model_for(PUBLISHED["google/mt5-xxl"], config)
    on = partial(
        plan_evaluation, layout_spec(config), cost_model, Shape(1000, 64, 64), must_fit=True
    )
    chosen = on(named(HardwareConfig(gpu="t4", gpus=4, host_gib=64)))
    assert (chosen.workers, chosen.eval_on_host) == (1, True)
    assert on(named(HardwareConfig(gpu="h100", gpus=4))).workers == 4
    with pytest.raises(UserError, match=r"Scoring takes 2\d\.\d GiB"):
        on(named(HardwareConfig(gpu="t4", host_gib=16)))
