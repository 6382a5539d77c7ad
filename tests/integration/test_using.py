"""`predict`, `evaluate`, `export` and the report, in this process. test_end_to_end.py adds Ray."""

import json
import re
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from faster_whisper import WhisperModel

import whisper_ray
from tests.support import (
    demo_clips,
    largest_gap,
    make_whisper,
    saved_weights,
    sentence_pairs,
    training_without_ray,
    write_rows,
)
from whisper_ray import audio
from whisper_ray.commands.predict import file_names
from whisper_ray.errors import RunError, UserError
from whisper_ray.exporting import hf as hf_export
from whisper_ray.job.weights import plain_weights
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder, read_json_lines
from whisper_ray.tasks.text.network import T5Network

HOSTILE = "<script>alert(1)</script> =cmd"


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")


@pytest.fixture(scope="module")
def lora_run(mt5, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    table = write_rows(folder / "pairs.jsonl", sentence_pairs(3))
    settings = {
        "model": mt5,
        "output": folder / "run",
        "data": {"train": table, "eval": table, "drop_overlap": []},
    }
    settings |= {"lora.rank": 2, "train": {"max_steps": 2, "learning_rate": 0.05}}
    with pytest.MonkeyPatch.context() as patch:
        training_without_ray(patch)
        whisper_ray.train(settings, "checkpoint.every=1", "eval.max_tokens=2", "text.prefix=say: ")
    return folder / "run"


def test_a_folder_of_audio_gets_a_file_each(whisper, tmp_path):
    for number, clip in enumerate(demo_clips(2)):
        (tmp_path / f"in/{number}").mkdir(parents=True)
        shutil.copy(clip["path"], tmp_path / f"in/{number}/a.opus")
    settings = {"model": whisper, "data.input": tmp_path / "in", "predict.format": "vtt"}
    with pytest.raises(UserError, match="Set output to a folder"):
        whisper_ray.predict(settings)
    result = whisper_ray.predict(settings, output=tmp_path / "out")
    assert [row["id"] for row in result["predictions"]] == ["0/a.opus", "1/a.opus"]
    assert [Path(file).name for file in result["files"]] == ["0_a.vtt", "1_a.vtt"]
    with pytest.raises(UserError, match=r"0_a\.vtt is not from"):
        whisper_ray.predict(settings, data={"input": clip["path"]}, output=result["files"][0])
    (tmp_path / "out/0_a.vtt").write_text("corrected")
    (tmp_path / "out/1_a.vtt").unlink()
    assert whisper_ray.predict(settings, output=tmp_path / "out") == result
    assert (tmp_path / "out/0_a.vtt").read_text() == "corrected"
    assert (tmp_path / "out/1_a.vtt").exists()
    assert file_names(["../../x.wav", "X.mp3", "/"]) == ["x", "X-2", "audio"]


def test_a_stopped_job_goes_on_where_it_was(lora_run, tmp_path, monkeypatch):
    (tmp_path / "in.txt").write_text("\n".join(clip["text"] for clip in demo_clips(6)))
    settings = {"model": lora_run, "data.input": tmp_path / "in.txt"}
    settings |= {"eval": {"batch_size": 2, "max_tokens": 3}}
    unbroken, infer, seen = whisper_ray.predict(settings)["predictions"], T5Network.infer, []

    def stop_in_the_second_batch(network, model, batch):
        seen.append(batch.examples)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return infer(network, model, batch)

    monkeypatch.setattr(T5Network, "infer", stop_in_the_second_batch)
    with pytest.raises(whisper_ray.Interrupted, match="Stopped after 2 rows"):
        whisper_ray.predict(settings, output=tmp_path / "out")
    whisper_ray.predict(settings, output=tmp_path / "out")
    assert read_json_lines(tmp_path / "out/predictions.jsonl") == unbroken and len(seen) == 4
    with pytest.raises(UserError, match="a change in the settings"):
        whisper_ray.predict(settings, "eval.beams=2", output=tmp_path / "out")


def test_each_line_of_each_file_gets_its_prediction(mt5, tmp_path):
    files = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file in files:
        file.write_text("the same")
    rows = whisper_ray.predict("eval.max_tokens=1", model=mt5, data={"input": files})["predictions"]
    assert [(row["file"], row["id"]) for row in rows] == [(str(file), "1") for file in files]


def test_a_run_that_is_being_extended_means_its_newest_checkpoint(lora_run, tmp_path):
    run = RunFolder(shutil.copytree(lora_run, tmp_path / "run"))
    run.write_record(run.read_record() | {"model_step": 1})

    def step_of(model):
        with plain_weights(str(model), Terminal()) as weights:
            return weights.step

    assert step_of(run.path) == 1  # which scored best
    run.result.unlink()
    assert (step_of(run.path), step_of(run.model)) == (2, 1)


def test_running_out_of_memory_is_told_with_its_remedy(mt5, tmp_path, monkeypatch):
    (tmp_path / "in.txt").write_text("one")
    monkeypatch.setattr(T5Network, "infer", MagicMock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(RunError, match=r"Lower eval\.batch_size"):
        whisper_ray.predict(model=mt5, data={"input": tmp_path / "in.txt"})


def test_a_run_its_checkpoint_and_its_adapter_are_one_model(lora_run, mt5, tmp_path):
    unfinished = shutil.copytree(lora_run, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    adapter = shutil.copytree(lora_run / "adapter", tmp_path / "adapter")
    expected = saved_weights(lora_run / "model")
    for model in (lora_run, lora_run / "checkpoints/step-000000002", unfinished, adapter):
        path = whisper_ray.export(model=model, export={"to": tmp_path / "out"})["path"]
        assert largest_gap(saved_weights(path), expected) < 1e-6
        assert json.loads(Path(path, "whisper_ray.json").read_text())["prefix"] == "say: "
    earlier = whisper_ray.export(model=lora_run / "checkpoints/step-000000001", export={"to": path})
    assert earlier["step"] == 1 and largest_gap(saved_weights(path), expected) > 1e-3
    assert "were not scored" in Path(path, "README.md").read_text()


def test_the_card_tells_the_data_and_scores_and_no_folder(lora_run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.HfApi", hub := MagicMock())
    whisper_ray.export(model=lora_run, export={"to": tmp_path / "a", "quantization": "bfloat16"})
    card = (tmp_path / "a/README.md").read_text()
    loss = json.loads((lora_run / "result.json").read_text())["final"]["loss"]
    assert "3 rows of `pairs.jsonl`" in card and "| `lora.rank` | `2` |" in card
    assert f"| {loss:.3f} |" in card and str(lora_run.parents[1]) not in card
    assert not hub.called
    with pytest.raises(UserError, match="is the model itself"):
        whisper_ray.export(model=tmp_path / "a", export={"to": tmp_path / "a"})
    with pytest.raises(UserError, match="began from"):
        whisper_ray.export(lora_run / "config.yaml", export={"to": tmp_path / "b"})
    whisper_ray.export(model=lora_run, export={"to": tmp_path / "a", "push_to": "me/tuned"})
    hub().create_repo.assert_called_once_with("me/tuned", private=True, exist_ok=True)
    assert hub().upload_folder.call_args.kwargs["folder_path"] == tmp_path / "a"


def test_an_export_that_differs_is_not_kept_and_none_overwrites_files(mt5, tmp_path, monkeypatch):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(UserError, match="txt, which is no part of an export"):
        whisper_ray.export(model=mt5, export={"to": tmp_path})
    outputs = hf_export.outputs
    monkeypatch.setattr(hf_export, "outputs", lambda *args: {...: outputs(*args)[...][:, ::-1]})
    with pytest.raises(RunError, match="was not kept"):
        whisper_ray.export(model=mt5, export={"to": tmp_path / "out"})
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_ctranslate2_keeps_128_bins_and_a_separate_head(lora_run, tmp_path):
    model, to = make_whisper(tmp_path / "v3", num_mel_bins=128), tmp_path / "out"
    for source in (lora_run, model):
        result = whisper_ray.export(model=source, export={"to": to, "format": "ctranslate2"})
        assert result["difference"] < 1e-3
    runtime = WhisperModel(str(to), device="cpu", local_files_only=True)
    assert runtime.feature_extractor.mel_filters.shape[0] == runtime.model.n_mels == 128
    assert runtime.detect_language(audio.load(demo_clips(1)[0]["path"]))[1] > 0


def test_two_models_are_compared_on_the_same_prefix(lora_run, mt5, tmp_path):
    settings = {"data.eval": lora_run.parent / "pairs.jsonl", "eval.max_tokens": 2}
    settings["data.drop_overlap"] = []
    result = whisper_ray.evaluate(settings, model=lora_run, eval={"against": mt5}, output=tmp_path)
    trained = json.loads((lora_run / "result.json").read_text())
    assert result["metrics"] == pytest.approx(trained["final"])
    assert result["against"]["metrics"] == pytest.approx(trained["baseline"])
    gain = trained["final"]["chrf"] - trained["baseline"]["chrf"]
    assert result["against"]["differences"]["chrf"]["value"] == pytest.approx(gain)
    assert "the other" in Path(result["report"]).read_text()


def test_the_report_keeps_text_as_text_and_recordings_out_of_mlflow(whisper, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    first, second = demo_clips(2)
    rows = [first | {"text": HOSTILE, "speaker": HOSTILE}, second | {"text": "سلام دنیا"}]
    table = write_rows(tmp_path / "a.jsonl", rows)
    data = {"train": table, "eval": table, "language": "en", "drop_overlap": []}
    result = whisper_ray.train(
        "train.max_steps=2", "skills.probe=false", model=whisper, data=data, output=tmp_path / "run"
    )
    page = Path(result["report"]).read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and 'dir="rtl"' in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"} and page.count("<audio") == 2
    (logged,) = tmp_path.glob("mlartifacts/*/artifacts/report.html")
    assert "The worst examples" in logged.read_text() and "base64" not in logged.read_text()
