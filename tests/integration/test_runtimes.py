"""Exports in the real whisper.cpp and the real openai-whisper."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

import whisper_ray
from tests.support import WHISPER, demo_clips, make_whisper
from whisper_ray import RunError, UserError, audio
from whisper_ray.exporting import ggml
from whisper_ray.hub import ModelFiles

needs_whisper_cpp = pytest.mark.skipif(
    not shutil.which("whisper-cli"), reason="needs conda-forge's whisper.cpp on the PATH"
)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """With 128 mel bins and one layer. Its weights are large, so that a wrong one shows."""
    real, folder = ModelFiles.find(WHISPER).folder(), tmp_path_factory.mktemp("narrow")
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 256}
    shape = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    torch.manual_seed(0)
    config = hf.WhisperConfig.from_pretrained(
        real, d_model=64, num_mel_bins=128, init_std=0.15, **shape
    )
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig.from_pretrained(
        real, language="de", task="transcribe"
    )
    model.save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    return folder


def exported(model, folder, kind, quantization="auto"):
    return whisper_ray.export(
        model=model, output=folder, export={"format": kind, "quantization": quantization}
    )


def test_openai_whisper_writes_our_words_and_has_our_heads(tmp_path, monkeypatch):
    result, ours = exported(WHISPER, tmp_path, "openai"), whisper_ray.load(WHISPER)
    assert result.difference < 1e-4 and result.path == str(tmp_path / "model.pt")
    card = (tmp_path / "README.md").read_text().partition("```python\n")[2].partition("print(")[0]
    monkeypatch.chdir(tmp_path)
    exec(card, names := {})
    assert (
        names["model"].alignment_heads.indices().T.tolist()
        == (ModelFiles.find(WHISPER).read_json("generation_config.json")["alignment_heads"])
    )
    for clip in demo_clips(2):
        options = {"language": "en", "temperature": 0, "without_timestamps": True, "fp16": False}
        theirs = names["model"].transcribe(audio.load(clip["path"]), **options)
        assert theirs["text"].strip() == ours.transcribe(clip["path"], language="en").text


@needs_whisper_cpp
def test_whisper_cpp_writes_the_words_of_a_quantised_model(tmp_path, monkeypatch):
    """conda-forge's build takes seconds for each window, so the export's own check is skipped."""
    clips, files = demo_clips(2, "eval"), [tmp_path / "a.wav", tmp_path / "b.wav"]
    for clip, file in zip(clips, files, strict=True):
        soundfile.write(file, audio.load(clip["path"]), audio.SAMPLE_RATE)
    monkeypatch.setattr(ggml, "_PROGRAM", "no-such-program")
    result = exported(WHISPER, tmp_path / "out", "ggml", "q8_0")
    assert result.difference is None and "not installed" in result.warnings[0]
    command = [
        "whisper-cli",
        "-m",
        result.path,
        "-t",
        "1",
        "-bs",
        "1",
        "-nf",
        "-nt",
        "-nfa",
        "-otxt",
    ]
    subprocess.run([*command, *files], check=True, capture_output=True)
    theirs = [Path(f"{file}.txt").read_text().strip() for file in files]
    assert theirs == [row.text for row in whisper_ray.load(WHISPER, "data.language=en")(files)]


@needs_whisper_cpp
def test_whisper_cpp_agrees_on_128_bins_and_a_wrong_file_is_not_kept(narrow, tmp_path, monkeypatch):
    result = exported(narrow, tmp_path / "out", "ggml")
    assert result.difference < 0.05 and "-l de" in (tmp_path / "out/README.md").read_text()
    assert exported(narrow, tmp_path / "pt", "openai").difference < 1e-4
    renamed = ggml.renamed_weights

    def with_a_slip(model):
        weights = renamed(model)
        return weights | {name: -weights[name] for name in weights if "cross_attn.out" in name}

    monkeypatch.setattr(ggml, "renamed_weights", with_a_slip)
    with pytest.raises(RunError, match="was not kept"):
        exported(narrow, tmp_path / "wrong", "ggml")


@needs_whisper_cpp
@pytest.mark.parametrize("kind", ["q8_0", "q5_0"])
def test_our_blocks_are_those_of_its_own_quantiser(narrow, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(ggml, "_PROGRAM", "no-such-program")
    half = whisper_ray.export(
        model=narrow, output=tmp_path / "hf", export={"quantization": "float16"}
    ).path
    plain, ours = (exported(half, tmp_path / each, "ggml", each).path for each in ("float16", kind))
    subprocess.run(
        ["whisper-quantize", plain, tmp_path / "theirs", kind], check=True, capture_output=True
    )
    a, b = (np.fromfile(file, np.uint8) for file in (ours, tmp_path / "theirs"))
    assert len(a) == len(b) and np.mean(a != b) < 1e-3  # a half may round either way


@pytest.mark.parametrize("kind", ["ggml", "openai"])
def test_what_a_runtime_would_misread_is_refused(whisper, mt5, tmp_path, kind):
    grown = make_whisper(tmp_path / "grown", vocab_size=51866)
    for model, reason in (
        (grown, "added tokens"),
        (whisper, "encoder_ffn_dim=32"),
        (mt5, "only Whisper"),
    ):
        with pytest.raises(UserError, match=reason):
            exported(model, tmp_path / "out", kind)
    assert not (tmp_path / "out").exists()
