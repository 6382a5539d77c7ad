import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

from tests.support import (
    WHISPER,
    demo_clips,
    make_whisper,
    save,
    stock_labels,
    task_for,
    tensors,
    transcription_scores,
    write_rows,
    write_tone,
)
from whisper_ray import audio
from whisper_ray.data.corpora import load_splits
from whisper_ray.errors import UserError


@pytest.fixture(scope="module")
def tokenizer(whisper):
    return hf.AutoTokenizer.from_pretrained(whisper)


def indexed(model, folder, rows, split="train", **settings):
    """Rows get a one-second tone, unless they bring their own audio."""
    tone = {"path": str(write_tone(folder / "tone.wav")), "language": "en"}
    plain = {"speech": {"layout": "pack", "lone": 0, "timestamps": 0}, "skills.keep": False}
    task = task_for(model, plain, settings)
    return task, task.index(write_rows(folder / "a.jsonl", [tone | row for row in rows]), split)


def one_pass(task, index):
    return task.encode(task.arrange(index.table.to_pylist(), np.random.RandomState(0)))


def spelt(tokenizer, batch):
    (labels,), bounds = stock_labels(tensors(batch)), batch.inputs["target_bounds"]
    rows = [row[row >= 0].tolist() for row in labels.tensor_split(bounds[1:-1].tolist())]
    return [tokenizer.decode(row, decode_with_timestamps=True) for row in rows]


def predict(task, index, model=None):
    network, found = task.network(), {}
    model = model or network.load(task.model.folder_with_weights())
    for batch in task.encode_for_evaluation(index.table.to_pylist()):
        with torch.no_grad():
            texts, _ = network.predict(model, replace(batch, inputs=tensors(batch)))
        found.update(zip(batch.lines, texts, strict=True))
    return [found[line] for line in sorted(found)]


def test_labels_are_what_inference_sees(whisper, tokenizer, tmp_path):
    """One start token, a leading space, and one end token in the loss whatever the padding."""
    rows = [{"text": "the cat"}, {"text": "a much longer line than the other"}]
    batch = one_pass(*indexed(whisper, tmp_path, rows, speech={"layout": "pad"}))
    assert spelt(tokenizer, batch) == [
        f"<|en|><|transcribe|><|notimestamps|> {row['text']}<|endoftext|>" for row in rows
    ]
    assert tokenizer.decode(batch.inputs["decoder_input_ids"][0][:6]) == (
        "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> the cat"
    )


def test_timestamps_are_where_the_sound_is(whisper, tokenizer, tmp_path):
    rows = [{"text": "one"}] * 2
    batch = one_pass(*indexed(whisper, tmp_path, rows, speech={"timestamps": 1}))
    assert spelt(tokenizer, batch) == [
        "<|en|><|transcribe|><|0.00|> one<|1.00|><|1.24|> one<|2.24|><|endoftext|>"
    ]
    loud = batch.inputs["input_features"][0].max(axis=0) > 1
    edges = np.flatnonzero(np.diff(loud)) / 100
    assert edges == pytest.approx([1.0, 1.24, 2.24], abs=0.03)


def test_a_window_that_ends_in_mid_sentence_says_where_it_began(whisper, tokenizer, tmp_path):
    rows = [{"path": str(write_tone(tmp_path / "20.wav", 20)), "text": word} for word in "ab"]
    batch = one_pass(*indexed(whisper, tmp_path, rows, speech={"timestamps": 1}))
    assert spelt(tokenizer, batch) == [
        f"<|en|><|transcribe|><|0.00|> {word}<|20.00|><|20.24|><|endoftext|>" for word in "ab"
    ]
    assert (batch.inputs["input_features"][:, :, -5].max(axis=1) > 1).all()


def test_each_row_trains_in_its_own_language(whisper, tokenizer, tmp_path):
    rows = [{"text": "ja", "language": name} for name in ("de", "de-AT", "German")]
    task, index = indexed(whisper, tmp_path, [*rows, {"text": "oui", "language": "fr"}])
    assert sorted(spelt(tokenizer, one_pass(task, index))) == [
        "<|de|><|transcribe|><|notimestamps|> ja ja ja<|endoftext|>",
        "<|fr|><|transcribe|><|notimestamps|> oui<|endoftext|>",
    ]
    assert task.network().load(whisper).generation_config.language is None


def test_a_language_without_a_token_can_borrow_one(whisper, tmp_path):
    rows = [{"text": "Dabi", "language": "tw"}]
    with pytest.raises(UserError, match=r"(?s)line 1: the language is tw.*Borrow"):
        indexed(whisper, tmp_path, rows)[1].require_usable(0)
    with pytest.raises(UserError, match="Borrow"):
        indexed(whisper, tmp_path, rows, data={"language": "Twi"})
    _, index = indexed(whisper, tmp_path, rows, data={"language": "yo"})
    assert (index.facts["languages"], index.problems) == ({"yo": 1}, [])
    with pytest.raises(UserError, match="names no language"):
        indexed(whisper, tmp_path, [{"text": "a", "language": ""}])[1].require_usable(0)


def test_the_saved_model_remembers_its_language(whisper, tmp_path):
    task, _ = indexed(whisper, tmp_path, [{"text": "hoi"}], data={"language": "nl"})
    save(task.network().load(whisper), task, tmp_path)
    assert hf.GenerationConfig.from_pretrained(tmp_path / "model").language == "nl"
    for named in ("", "tw"):  # none, or one that borrowed this token in training
        rows = [{"text": "hoi", "language": named}]
        assert indexed(tmp_path / "model", tmp_path, rows, "eval")[1].facts["languages"] == {
            "nl": 1
        }


def test_unusable_rows_are_found_before_training(whisper, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "page.mp3").write_text("<html>Not found</html>")
    write_tone(tmp_path / "header.wav", 0)
    write_tone(tmp_path / "long.wav", 35)
    names = ("gone.wav", "empty.wav", "header.wav", "page.mp3", "long.wav")
    texts = (" ", "a <|0.00|>", " ".join(["a"] * 444), " ".join(["a"] * 443))
    rows = [{"path": name, "text": "x"} for name in names] + [{"text": text} for text in texts]
    task, index = indexed(whisper, tmp_path, rows, speech={"timestamps": 1})
    reasons = "missing empty empty undecodable to_align no_text control_token text_too_long"
    assert [reject[:2] for reject in index.rejects] == list(enumerate(reasons.split(), 1))
    assert "449 tokens" in index.rejects[-1].detail
    batch = one_pass(task, index)  # the longest label that fits does train
    assert task.network().objective(task.network().load(whisper))(**tensors(batch)).isfinite()
    assert indexed(whisper, tmp_path, rows, "eval")[1].column("line").tolist() == [5, 8, 9]


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 99, lambda data: data[: len(data) // 2]])
def test_a_clip_that_rots_loses_its_words_and_moves_no_other(whisper, tokenizer, tmp_path, damage):
    bad = write_tone(tmp_path / "bad.wav")
    rows = [{"path": "bad.wav", "text": "lost"}, {"text": "kept"}]
    task, index = indexed(whisper, tmp_path, rows, speech={"timestamps": 1})
    (before,) = spelt(tokenizer, one_pass(task, index))
    bad.write_bytes(damage(bad.read_bytes()))
    batch = one_pass(task, index)
    assert spelt(tokenizer, batch) == [re.sub(r"<[^>]*> lost<[^>]*>", "", before)]
    assert (batch.examples, [skip.line for skip in batch.skipped]) == (1, [1])


def test_a_trimmed_row_has_one_loss_whatever_shares_its_pass(whisper, tmp_path):
    task, index = indexed(whisper, tmp_path, demo_clips(3), speech={"layout": "trim"})
    model = task.network().load(whisper)
    for parameter in model.parameters():  # so that the audio matters as it does after training
        parameter.data *= 8
    objective = task.network().objective(model)
    windows = task.arrange(index.table.to_pylist(), np.random.RandomState(0))
    together = task.encode(windows)
    assert np.diff(together.inputs["source_bounds"]).max() < 250
    apart = sum(objective(**tensors(task.encode([window]))).item() for window in windows)
    assert objective(**tensors(together)).item() == pytest.approx(apart, rel=1e-6)


def test_bins_and_token_ids_come_from_the_model(tmp_path):
    """As in large-v3: 128 bins, and one more language, which moves each token after it."""
    model = make_whisper(tmp_path / "v3", num_mel_bins=128, vocab_size=51866)
    generation = json.loads((model / "generation_config.json").read_text())
    generation["lang_to_id"]["<|yue|>"] = 50358
    generation |= {"no_timestamps_token_id": 50364, "task_to_id": {"transcribe": 50360}}
    (model / "generation_config.json").write_text(json.dumps(generation))
    task, index = indexed(
        model, tmp_path, [{"text": "a", "language": "yue"}], speech={"timestamps": 1}
    )
    batch = one_pass(task, index)
    assert batch.inputs["input_features"].shape == (1, 128, 3000)
    assert batch.inputs["labels"][:3].tolist() == [50358, 50360, 50365]
    task.network().save_without_weights(task.network().load(model), tmp_path / "saved")
    assert (
        hf.AutoProcessor.from_pretrained(tmp_path / "saved").feature_extractor.feature_size == 128
    )


def test_an_english_only_model_gets_no_language_token(whisper, tokenizer, tmp_path):
    model = Path(shutil.copytree(whisper, tmp_path / "en"))
    generation = json.loads((model / "generation_config.json").read_text())
    del generation["lang_to_id"], generation["task_to_id"], generation["forced_decoder_ids"]
    (model / "generation_config.json").write_text(
        json.dumps(generation | {"is_multilingual": False})
    )
    task, index = indexed(model, tmp_path, [{"text": "a", "language": ""}])
    assert spelt(tokenizer, one_pass(task, index)) == ["<|notimestamps|> a<|endoftext|>"]
    assert len(predict(task, index)) == 1
    with pytest.raises(UserError, match="only English"):
        indexed(model, tmp_path, [{"text": "a"}], data={"language": "de"})


def test_transcripts_are_those_of_generate_in_each_rows_language(tmp_path):
    languages = ["en", "de", "en", "fr"]
    rows = [c | {"language": name} for c, name in zip(demo_clips(4), languages, strict=True)]
    task, index = indexed(
        WHISPER, tmp_path, rows, "eval", eval={"max_tokens": 30}, decode={"retries": 0}
    )
    processor = hf.AutoProcessor.from_pretrained(task.model.folder())
    model = hf.WhisperForConditionalGeneration.from_pretrained(task.model.folder_with_weights())
    model.generation_config.max_length = 30
    features = processor(
        [audio.load(row["path"]) for row in rows], sampling_rate=16_000, return_tensors="pt"
    )
    tokens = model.generate(features.input_features, language=languages)
    stock = [text.strip() for text in processor.batch_decode(tokens, skip_special_tokens=True)]
    assert predict(task, index, model) == stock


def test_a_recording_over_30_seconds_is_scored_whole(tmp_path):
    clips = demo_clips(12)
    sound = np.concatenate([np.pad(audio.load(clip["path"]), 4000) for clip in clips])
    assert len(sound) > 38 * 16_000
    soundfile.write(tmp_path / "long.wav", sound, 16_000)
    task, index = indexed(WHISPER, tmp_path, [{"path": "long.wav", "text": "x"}], "eval")
    (heard,) = predict(task, index)
    ending = " ".join(clip["text"] for clip in clips[-2:])
    assert transcription_scores([ending], [heard[-len(ending) :]])["cer"] < 0.4


def test_each_cue_gets_its_own_timestamps(whisper, tokenizer, tmp_path):
    write_tone(tmp_path / "a.wav", 9)
    (tmp_path / "a.srt").write_text("1 --> 3\none\n\n4 --> 5.5\ntwo")
    task = task_for(whisper, "data.language=en", "speech.timestamps=1", "skills.keep=false")
    assert spelt(tokenizer, one_pass(task, task.index(tmp_path, "train"))) == [
        "<|en|><|transcribe|><|0.00|> one<|2.00|><|3.00|> two<|4.50|><|endoftext|>"
    ]


def test_corpora_keep_their_own_language_and_task(whisper, tokenizer, tmp_path):
    row = {"path": str(write_tone(tmp_path / "a.wav")), "sentence": "ja", "translation": "yes"}
    corpus = {"path": write_rows(tmp_path / "a.jsonl", [row]), "language": "de"}
    task = task_for(
        whisper,
        "speech.timestamps=0",
        "skills.keep=false",
        {"data.train": [corpus, corpus | {"translate": True}]},
    )
    assert sorted(spelt(tokenizer, one_pass(task, load_splits(task, task.spec.data)[0]))) == [
        "<|de|><|transcribe|><|notimestamps|> ja<|endoftext|>",
        "<|de|><|translate|><|notimestamps|> yes<|endoftext|>",
    ]
    assert task.metric == "cer"

    task = task_for(whisper, {"data.train": [corpus], "data.translate": True})
    load_splits(task, task.spec.data)
    tuned = task_for(save(task.network().load(whisper), task, tmp_path))
    index = tuned.index(corpus["path"], "eval")
    assert (tuned.metric, index.table["target"].to_pylist()) == ("chrf", ["yes"])
    assert tuned.score(["yes"], ["yes"])["chrf"] == 100
