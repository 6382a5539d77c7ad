"""One small job, through the loop and in plain PyTorch: the stock model, with no DeepSpeed."""

import math
import re
from dataclasses import replace

import pytest
import torch
import transformers as hf

from tests.support import (
    checkpoint_at,
    demo_clips,
    largest_gap,
    saved_weights,
    sentence_pairs,
    stock_labels,
    tensors,
    write_rows,
)
from whisper_ray import process
from whisper_ray.checkpoints import manifest
from whisper_ray.config import load_config
from whisper_ray.job.resolve import resolve_unplanned
from whisper_ray.runs.events import Stepped
from whisper_ray.training import bare
from whisper_ray.training.distributed import on_host

RATE, DECAY, CLIP, BLEND = 1e-3, 0.1, 0.5, 0.5
PROJECTED = 5  # times a projected weight's rate. Its decay goes by the run's own
TRAINED = re.compile(r"layers.*(_proj|fc\d)\.weight")  # of a Whisper with too few layers to freeze
LANGUAGES, NO_SPEECH = slice(50259, 50358), 50362


def parity_settings(model, folder):
    """49 rows at batch 24: each epoch ends with one example, which leaves a second rank idle."""
    is_speech = "whisper" in model.name
    rows = demo_clips(49) if is_speech else sentence_pairs(49)
    return {
        "model": model,
        "data.train": write_rows(folder / "train.jsonl", rows),
        "data.language": "en" if is_speech else None,
        "train.batch_size": 24,
        "train.max_steps": 4,
        "train.dropout": 0,
        "train.learning_rate": RATE / PROJECTED if is_speech else RATE,
        "train.weight_decay": DECAY * PROJECTED if is_speech else DECAY,
        "train.max_grad_norm": CLIP,
        "train.warmup": 0.5,
        "train.seed": 5,  # its third update is one window
        "skills.language": "hold",
        "skills.probe": False,
    }


def stock_loss(model, inputs, ceilings=None):
    """Summed over tokens. `ceilings` are on the leads of a window's language, and of the rest."""
    if "input_features" not in inputs:
        sources = {name: inputs[name] for name in ("input_ids", "attention_mask")}
        return model(**sources, labels=stock_labels(inputs)).loss * len(inputs["labels"])
    # The stock encoder takes a cropped window once it is told that it has so few positions.
    positions = inputs["input_features"].shape[-1] // 2
    model.config.max_source_positions = positions
    model.model.encoder.embed_positions.num_embeddings = positions
    (logits,) = model(
        inputs["input_features"], decoder_input_ids=inputs["decoder_input_ids"]
    ).logits
    loss = torch.nn.functional.cross_entropy(
        logits[inputs["scored"]], inputs["labels"], reduction="sum"
    )
    for place, language in inputs["languages"].T if "languages" in inputs else ():
        chances = logits[place].double().softmax(0)
        speech, none = chances[LANGUAGES].sum(), chances[NO_SPEECH]
        mean, others = (
            logits[place, LANGUAGES].mean(),
            set(range(99999)[LANGUAGES]) - {int(language)},
        )
        leads = logits[place, language] - mean, (logits[place, [*others]] - mean).exp().sum().log()
        loss = loss - (speech / (speech + none)).log()
        loss = loss + (0.1 * speech / chances[language]).log().clamp(min=0) / 3
        loss = loss + sum((x - most).clamp(min=0) for x, most in zip(leads, ceilings, strict=True))
    return loss


def train_plainly(settings, folder):
    """The final weights, and each update's loss."""
    job = resolve_unplanned(load_config(settings, {"output": folder / "reference"}))
    feed, is_speech = job.training, job.task.name == "speech"
    model_class = hf.WhisperForConditionalGeneration if is_speech else hf.AutoModelForSeq2SeqLM
    model = model_class.from_pretrained(settings["model"]).eval()  # eval mode: no dropout
    ceilings, directions, start = (
        None,
        {},
        {name: p.clone() for name, p in model.state_dict().items()},
    )
    if is_speech:
        for name, weight in model.named_parameters():
            weight.requires_grad_(bool(TRAINED.search(name)))
        calibration = job.task.calibration(feed.index)
        with torch.no_grad():
            counters, directions, _ = calibration.measure(
                model, list(map(on_host, calibration.make(0, 0, 1)))
            )
        ceilings = counters["language_ceiling"], counters["rival_ceiling"]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        [{"params": [p], "weight_decay": DECAY if p.ndim > 1 else 0} for p in trained]
    )
    curve = []
    for step, share in enumerate([1 / 2, 1, 2 / 3, 1 / 3], 1):
        examples = feed.index.examples(feed.schedule.examples(step))
        rows = job.task.arrange(examples, feed.schedule.random(step))
        batches = [job.task.encode(some) for some in ([[r] for r in rows] if is_speech else [rows])]
        loss = sum(stock_loss(model, tensors(batch), ceilings) for batch in batches)
        loss /= sum(batch.tokens for batch in batches)
        loss.backward()
        for name, basis in directions.items():
            model.get_submodule(name).weight.grad @= torch.eye(len(basis)) - basis @ basis.T
        torch.nn.utils.clip_grad_norm_(trained, CLIP)
        for group in optimizer.param_groups:
            group["lr"] = RATE * share
        optimizer.step()
        optimizer.zero_grad()
        curve.append(loss.item())
    assert all(map(math.isfinite, curve))
    weights = model.state_dict()
    for name in weights if is_speech else ():
        weights[name] = start[name] + BLEND * (weights[name] - start[name])
    return weights, curve


def run(settings, folder, resume_from=None, **more):
    job = resolve_unplanned(load_config(settings, more, {"output": folder}))
    job = replace(job, resume_from=resume_from)
    with process.replaced(manifest, "_COMMIT_WAIT_S", 0):  # no driver commits its checkpoints
        return job, bare.run(job)


def losses(events):
    return [event.loss for event in events if isinstance(event, Stepped)]


def assert_half_precision_trains_resumes_and_saves_fp32(model, folder, device, precision, stage):
    settings = parity_settings(model, folder)
    settings |= {"train.batch_size": 2, "checkpoint.every": 2, "device": device}
    _, exact = run(settings, folder / "fp32")
    settings |= {"train.precision": precision, "zero.stage": stage}
    job, events = run(settings, folder / "half")
    assert losses(events) == pytest.approx(losses(exact), rel=0.02)
    weights = saved_weights(job.folder.model)
    assert any(not torch.equal(w, w.bfloat16().float()) for w in weights.values())  # the masters
    resumed, _ = run(settings, folder / "resumed", checkpoint_at(2, job, events))
    assert largest_gap(saved_weights(resumed.folder.model), weights) < 1e-4
