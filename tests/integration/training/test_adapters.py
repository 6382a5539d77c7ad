"""LoRA and a frozen encoder, through the real loop."""

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from tests.support import checkpoint_at, largest_gap, saved_weights, stock_labels, tensors
from tests.support.reference import losses, parity_settings, run


@pytest.mark.parametrize(
    ("family", "layout"), [("whisper", "pack"), ("whisper", "trim"), ("mt5", None)]
)
def test_every_adapter_learns_and_the_merged_model_is_the_adapters(
    request, tmp_path, family, layout
):
    base = request.getfixturevalue(family)
    settings = parity_settings(base, tmp_path) | {"train.batch_size": 4, "speech.layout": layout}
    settings |= {"lora.rank": 2, "train.gradient_checkpointing": True, "checkpoint.every": 2}
    job, events = run(settings, tmp_path / "run")

    state = load_file(next(job.folder.checkpoints.glob("*4/rank-*")))
    squares = {name: tensor for name, tensor in state.items() if name.startswith("exp_avg_sq")}
    assert all("lora_" in name for name in state)
    assert any("encoder." in name for name in squares)
    assert [name for name, tensor in squares.items() if not tensor.any()] == []  # had no gradient

    stock = hf.WhisperForConditionalGeneration if family == "whisper" else hf.AutoModelForSeq2SeqLM
    inputs = tensors(job.task.encode(job.training.passes(1, 0, 1)[0][:1]))
    if layout != "trim":  # which a stock encoder refuses
        given = {k: v for k, v in inputs.items() if k.startswith(("input_", "attention"))}
        plain, merged = stock.from_pretrained(base), stock.from_pretrained(job.folder.model)
        adapted = peft.PeftModel.from_pretrained(stock.from_pretrained(base), job.folder.adapter)
        before, after, expected = (
            model(**given, labels=stock_labels(inputs)).logits for model in (plain, merged, adapted)
        )
        torch.testing.assert_close(after, expected, atol=1e-4, rtol=1e-4)
        assert (after - before).abs().max() > 5e-4

    sharded = {"stage": 3, "offload": "all", "compile_adam": False}
    resumed, later = run(settings, tmp_path / "b", checkpoint_at(2, job, events), zero=sharded)
    assert losses(later) == pytest.approx(losses(events)[2:], abs=1e-5)
    assert largest_gap(*(saved_weights(each.folder.model) for each in (job, resumed))) < 1e-5


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("family", ["whisper", "mt5"])
def test_a_frozen_encoder_does_not_move(request, tmp_path, family, rank):
    base = request.getfixturevalue(family)
    settings = parity_settings(base, tmp_path) | {"train.batch_size": 2, "lora.rank": rank}
    job, _ = run(settings, tmp_path / "run", train={"freeze_encoder": True, "max_steps": 2})
    before, after = saved_weights(base), saved_weights(job.folder.model)
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    assert moved and not any(name.startswith(("encoder.", "model.encoder.")) for name in moved)
