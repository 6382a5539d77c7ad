"""What a run trains so that Whisper forgets nothing, and what it saves and shows of that."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

import whisper_ray
from tests.support import (
    WHISPER,
    demo_clips,
    largest_gap,
    saved_weights,
    task_for,
    tensors,
    training_without_ray,
    write_rows,
    write_tone,
)
from tests.support.reference import TRAINED, stock_loss
from whisper_ray.commands import summaries
from whisper_ray.data.corpora import load_splits
from whisper_ray.storage import read_json, read_json_lines
from whisper_ray.tasks.speech.skills import calibration
from whisper_ray.training import eval_scheduler
from whisper_ray.training.distributed import on_host

ONLY = {"no_speech": 0, "prompts": 0, "noise": 0}


def windows_of(model, folder, rows, skills, *settings, seed=0):
    """Each window's decoder input, its labels by their place, and its batch."""
    task = task_for(
        model, "data.language=en", "speech.lone=0", {"skills": ONLY | skills}, *settings
    )
    index = task.index(write_rows(folder / "a.jsonl", rows), "train")
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    for window in task.arrange(index.table.to_pylist(), np.random.RandomState(seed)):
        inputs = (batch := task.encode([window])).inputs
        labels = dict(zip(inputs["scored"].tolist(), inputs["labels"].tolist(), strict=True))
        yield (
            tokenizer.decode(inputs["decoder_input_ids"][0], decode_with_timestamps=True),
            labels,
            batch,
        )


def test_timestamps_are_at_the_edges_of_the_speech_and_not_of_the_file(whisper, tmp_path):
    tone, _ = soundfile.read(write_tone(tmp_path / "a.wav"))
    soundfile.write(tmp_path / "a.wav", np.pad(tone, (32_000, 16_000)), 16_000)
    rows = [{"path": "a.wav", "text": "one"}] * 3
    for seed in range(3):
        ((read, _, batch),) = windows_of(
            whisper, tmp_path, rows, {}, "speech.timestamps=1", seed=seed
        )
        loud = batch.inputs["input_features"][0].max(axis=0) > 1
        times = list(map(float, re.findall(r"<\|([\d.]+)\|>", read)))
        assert times == pytest.approx(np.flatnonzero(np.diff(loud)) / 100, abs=0.04)


def test_a_prompt_is_read_and_never_scored(whisper, tmp_path):
    rows = demo_clips(2)
    plain = ("speech.layout=pad", "speech.timestamps=0")
    found = list(windows_of(whisper, tmp_path, rows, {"prompts": 1}, *plain))
    for (read, labels, batch), own, other in zip(found, rows, rows[::-1], strict=True):
        prompt, rest = read.split("<|startoftranscript|>")
        assert prompt.startswith("<|startofprev|> ") and other["text"] in prompt
        assert rest == f"<|en|><|transcribe|><|notimestamps|> {own['text']}"
        start = batch.inputs["decoder_input_ids"][0].tolist().index(50258)
        assert (min(labels), batch.inputs["languages"].tolist()) == (start + 1, [[start], [50259]])


def test_made_sounds_and_declared_rows_are_trained_as_no_speech(whisper, tmp_path):
    rows = [*demo_clips(1), {"path": str(write_tone(tmp_path / "a.wav")), "text": " "}]
    settings = ("data.no_speech=true", "speech.timestamps=0")
    spoken, declared, *made = windows_of(whisper, tmp_path, rows, {"no_speech": 1}, *settings)
    assert len(made) == 2 and 50362 not in spoken[1].values()
    for read, labels, _ in (declared, *made):
        assert read == "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
        assert labels == {0: 50362, 3: 50257}
    assert [batch.examples for *_, batch in (spoken, declared, *made)] == [1, 1, 0, 0]


def test_a_row_with_no_speech_needs_no_language_and_is_refused_unless_declared(whisper, tmp_path):
    silent = {"path": str(write_tone(tmp_path / "a.wav", 5)), "text": "", "language": ""}
    table = write_rows(tmp_path / "a.jsonl", [demo_clips(1)[0] | {"language": "de"}, silent])
    with pytest.raises(whisper_ray.UserError, match=r"set data\.no_speech=true"):
        whisper_ray.check(model=whisper, data={"train": table})
    report = whisper_ray.check(model=whisper, data={"train": table, "no_speech": True})
    assert (report["kept"], report["languages"], report["findings"]) == (2, {"de": 1}, [])


def test_rows_with_no_speech_leave_a_model_of_translations_translating(whisper, tmp_path):
    spoken = write_rows(tmp_path / "a.jsonl", demo_clips(1))
    silent = write_rows(
        tmp_path / "b.jsonl", [{"path": str(write_tone(tmp_path / "a.wav")), "text": ""}]
    )
    corpora = [
        {"path": spoken, "translate": True, "language": "de"},
        {"path": silent, "no_speech": True},
    ]
    task = task_for(whisper, {"data.train": corpora})
    assert len(load_splits(task, task.spec.data)[0]) == 2
    assert task.prompt_settings() == {"language": "de", "task": "translate"}


@torch.no_grad()
def test_a_known_language_is_held_and_a_new_one_or_several_are_learnt(tmp_path):
    def ceiling(*languages):
        rows = [c | {"language": name} for c, name in zip(demo_clips(2), languages, strict=True)]
        task = task_for(WHISPER, {"skills": ONLY})
        calibration = task.calibration(task.index(write_rows(tmp_path / "a.jsonl", rows), "train"))
        model = task.network().load(task.model.folder_with_weights()).float()
        (windows,) = calibration.make(0, 0, 1)
        with torch.no_grad():
            found = calibration.measure(model, [on_host(windows)]).counters.get("language_ceiling")
        if not calibration.holds_language:
            return found
        batch = task.encode(task.arrange(calibration.clips, np.random.RandomState(0))[:1])
        inputs, network = tensors(batch), task.network()
        # With no ceiling, the first token's loss is the usual one.
        place, language = inputs["languages"]
        usual = {"scored": torch.cat([place, inputs["scored"]])}
        usual |= {"labels": torch.cat([language, inputs["labels"]])}
        usual |= {name: inputs[name] for name in ("input_features", "decoder_input_ids")}
        assert network.objective(model)(**inputs).item() == pytest.approx(
            stock_loss(model, usual).item(), abs=0.01
        )
        held = replace(network, ceilings=(0, 1)).objective(model)(**inputs).item()
        assert held == pytest.approx(stock_loss(model, inputs, (0, 1)).item(), abs=0.01)
        return found

    assert ceiling("en", "en") > 8
    assert ceiling("yo", "yo") is None and ceiling("en", "de") is None


@torch.no_grad()
def test_a_small_corpus_starts_under_its_ceilings(tmp_path):
    # Lone clips, in a language that is not theirs, have leads that differ widely.
    skills = {"language": "hold", "project": False}
    task = task_for(WHISPER, "data.language=cy", "speech.layout=trim", {"skills": skills})
    model = task.network().load(task.model.folder_with_weights()).float()

    def is_pressed(clips):
        rows = write_rows(tmp_path / f"{clips}.jsonl", demo_clips(clips))
        calibration = task.calibration(task.index(rows, "train"))
        batch = on_host(calibration.make(0, 0, 1)[0])
        network = calibration.network_with(calibration.measure(model, [batch]))
        objective, inputs = network.objective(model), batch.inputs
        first = (inputs["languages"], inputs["first_tokens"])
        leads = objective.loss.first_token(objective.read(**inputs), *first).leads
        return (leads > torch.tensor(network.ceilings)[:, None]).any()

    assert is_pressed(65) and not is_pressed(64)


@pytest.fixture(scope="module")
def run(whisper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    data = {"train": write_rows(folder / "a.jsonl", demo_clips(4)), "language": "en"}
    data["eval"] = write_rows(folder / "b.jsonl", demo_clips(2, "eval"))
    settings = {"model": whisper, "data": data, "output": folder / "run", "eval.max_tokens": 2}
    settings |= {"train": {"max_steps": 2, "learning_rate": 0.02}}
    with pytest.MonkeyPatch.context() as patch:
        training_without_ray(patch)
        patch.setattr(eval_scheduler, "_LONG_RUN", 1)
        return settings, whisper_ray.train(
            settings, "eval.keep_best=false", "eval.every=1", "checkpoint.every=1"
        )


def test_every_score_and_copy_of_a_run_is_of_the_blended_model(whisper, run, tmp_path):
    settings, result = run
    folder, base = settings["output"], saved_weights(whisper)
    saved, blend = saved_weights(folder / "model"), task_for(whisper).spec.skills.blend
    interim = [
        row["eval_loss"] for row in read_json_lines(folder / "metrics.jsonl") if "eval_loss" in row
    ]
    assert result["final"]["loss"] == pytest.approx(interim[-1], abs=1e-6)
    again = whisper_ray.export(model=folder / "checkpoints/step-000000002", export={"to": tmp_path})
    assert largest_gap(saved_weights(again["path"]), saved) < 1e-7

    whisper_ray.export(
        folder / "config.yaml", "skills.blend=1", model=folder, export={"to": tmp_path}
    )
    for name, weight in saved_weights(tmp_path).items():
        assert torch.allclose(saved[name] - base[name], blend * (weight - base[name]), atol=1e-6)
        assert torch.equal(weight, base[name]) != bool(TRAINED.search(name))
    assert "were not scored" in (tmp_path / "README.md").read_text()
    scoring = {"data.eval": settings["data"]["eval"], "eval.max_tokens": 2, "skills.blend": 1}
    unblended = whisper_ray.evaluate(scoring, model=folder, output=tmp_path / "scores")["metrics"]
    assert unblended["loss"] == pytest.approx(result["unblended"]["loss"], abs=1e-6)
    assert unblended["loss"] != pytest.approx(result["final"]["loss"], abs=1e-5)


def test_skills_are_in_the_result_the_summary_the_report_and_mlflow(run):
    _, result = run
    baseline, final = result["skills"]["baseline"], result["skills"]["final"]
    assert len(baseline) == 7 and baseline.keys() == final.keys()
    for text in (summaries.training(result), Path(result["report"]).read_text()):
        assert "CER in other languages" in text and "sounds taken for speech" in text
    logged = mlflow.MlflowClient(result["mlflow_uri"]).get_run(result["mlflow_run_id"]).data.metrics
    assert logged["skills_final_timestamp_error"] == pytest.approx(final["timestamp_error"])
    assert logged["skills_baseline_other_cer"] == pytest.approx(baseline["other_cer"])


def test_stock_generate_may_write_nothing_for_a_tuned_model_alone(whisper, run, tmp_path):
    saved = read_json(run[0]["output"] / "model/generation_config.json")
    assert (saved["begin_suppress_tokens"], saved["max_initial_timestamp_index"]) == ([220], 1500)
    assert not saved.keys() & {"no_speech_threshold", "logprob_threshold"}  # `generate` would fail
    whisper_ray.export(model=whisper, export={"to": tmp_path})
    assert read_json(tmp_path / "generation_config.json")["begin_suppress_tokens"] == [220, 50257]


def test_the_probes_leave_out_the_tuned_language_and_cross_a_window(whisper, tmp_path):
    task = task_for(whisper, "data.language=en")
    training = task.index(write_rows(tmp_path / "a.jsonl", demo_clips(1)), "train")
    held_out = task.index(write_rows(tmp_path / "b.jsonl", demo_clips(2, "eval")), "eval")
    batches = task.probes(training, held_out).make(0, 0, 1)
    languages = {row["language"] for row in batches["others"].details.values()}
    assert languages == {"de", "es", "fr", "it"}
    assert batches["clips"].details[0]["prompt"] == demo_clips(1)[0]["text"]
    long = batches["long"].details[0]
    assert np.divide(long["starts"], 16_000) == pytest.approx([3, 28], abs=0.2)
    assert long["samples"] > 30 * 16_000
    assert all(clip["text"] in long["target"] for clip in demo_clips(2, "eval"))


def test_the_default_rate_is_lower_for_a_very_short_run_and_for_a_long_one(whisper):
    rates = [task_for(whisper).rate_for(1e-4, steps) for steps in (2, 32, 64, 256, 10**6)]
    assert rates == [2.5e-5, 1e-4, 7.1e-5, 3.5e-5, 2.5e-5]
    assert task_for(whisper, "skills.keep=false").rate_for(1e-4, 2) == 1e-4


def test_added_tokens_are_learnt_and_a_run_keeps_its_first_rate_and_ceiling(
    whisper, tmp_path, monkeypatch
):
    training_without_ray(monkeypatch)
    model = shutil.copytree(whisper, tmp_path / "laughing")
    tokenizer, grown = (
        hf.AutoTokenizer.from_pretrained(whisper),
        hf.AutoModelForSpeechSeq2Seq.from_pretrained(whisper),
    )
    tokenizer.add_tokens(["[laugh]"])
    grown.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for each in (tokenizer, grown):
        each.save_pretrained(model)
    rows = [demo_clips(1)[0] | {"text": "so [laugh]", "language": "en"}]
    settings = {"model": model, "data.train": write_rows(tmp_path / "a.jsonl", rows)}
    settings |= {"output": tmp_path / "run", "skills": {"probe": False, "language": "hold"}}
    for steps in (2, 3):
        assert whisper_ray.train(settings, f"train.max_steps={steps}")["skills"] is None
        record = json.loads((tmp_path / "run/run.json").read_text())
        assert record["identity"]["train.learning_rate"] == 2.5e-5
        monkeypatch.setitem(calibration._LEEWAYS, "language_ceiling", 9)
    first, second = (
        read_json(f)["counters"] for f in sorted(tmp_path.glob("run/*/*/manifest.json"))
    )
    assert first["language_ceiling"] == second["language_ceiling"] < 9
    before, after = (
        saved_weights(m)["proj_out.weight"][-1] for m in (model, tmp_path / "run/model")
    )
    assert (after - before).abs().max() > 1e-5
