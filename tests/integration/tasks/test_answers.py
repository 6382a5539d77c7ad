"""No default shortens an answer, and none depends on the rows beside it."""

import json
import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
import transformers as hf

import whisper_ray
from tests.support import FLAN, demo_clips, make_t5, save, task_for, tensors, write_rows, write_tone
from whisper_ray.serving import Predictor
from whisper_ray.storage import read_json, read_json_lines

END = 1  # T5's


def edit(file, **changes):
    file.write_text(json.dumps((read_json(file) if file.exists() else {}) | changes))


def answers(task, model, inputs):
    """Each row's prediction, with its warning."""
    (batch,) = task.encode_inputs(inputs)
    with torch.no_grad():
        rows = task.network().infer(model, replace(batch, inputs=tensors(batch)))
    return [row | {"warning": batch.warnings.get(at, "")} for at, row in enumerate(rows)]


def scripted(model, next_token):
    """The model writes what `next_token` makes of the count of tokens so far."""

    def write(module, inputs, output):
        position = output.cache.get_seq_length()
        output.logits.zero_()[:, :, next_token(position)] = 99

    model.register_forward_hook(write)
    return model


@pytest.fixture(scope="module")
def byt5(tmp_path_factory):
    folder = make_t5(tmp_path_factory.mktemp("byt5"), "t5", True, hf.ByT5Tokenizer(), layers=1)
    (folder / "generation_config.json").unlink()
    return folder


def letter(position):
    """ByT5's token for a letter, in an order that never repeats."""
    return 3 + ord("a") + position.bit_count()


@pytest.mark.parametrize(
    "files",
    [
        {},
        {
            "generation_config.json": {
                "max_length": 20,
                "num_beams": 2,
                "decoder_start_token_id": 0,
                "eos_token_id": 1,
            }
        },
        {"whisper_ray.json": {"format": 1, "task": "text", "max_new_tokens": 21, "later": True}},
    ],
    ids=["untuned", "a folder's limit", "a limit learnt from short targets"],
)
def test_a_short_source_may_get_a_long_answer(byt5, tmp_path, files):
    folder = shutil.copytree(byt5, tmp_path / "model")
    for name, changes in files.items():
        edit(folder / name, **changes)
    task = task_for(folder)
    task.index(write_rows(tmp_path / "in.jsonl", [{"source": "a"}]), "input")
    model = scripted(task.network().load(folder), lambda at: letter(at) if at <= 60 else END)
    (row,) = answers(task, model, ["a"])
    assert (len(row["text"]), row["warning"]) == (60, "")


def test_a_tuned_model_writes_what_generate_does_with_room_to_spare(tmp_path):
    source = (
        "Translate to German: The president said on Monday that the government would build new "
        "schools, new roads and new hospitals in the north of the country."
    )
    flan = task_for(FLAN).model.folder_with_weights()
    folder = shutil.copytree(flan, tmp_path / "m", copy_function=os.symlink)
    edit(folder / "whisper_ray.json", format=1, task="text", max_new_tokens=21)
    tokenizer = hf.AutoTokenizer.from_pretrained(flan)
    stock = hf.AutoModelForSeq2SeqLM.from_pretrained(flan)
    (tokens,) = stock.generate(**tokenizer(source, return_tensors="pt"), max_new_tokens=200)
    assert 25 < len(tokens) < 200
    table = write_rows(tmp_path / "in.jsonl", [{"source": "Say yes."}, {"source": source}])
    _, row = whisper_ray.predict(model=folder, data={"input": table})["predictions"]
    assert row == {"id": "2", "text": tokenizer.decode(tokens, skip_special_tokens=True)}


@pytest.mark.parametrize("beams", [1, 2])
def test_a_loop_is_ended_where_it_would_be_alone(byt5, beams):
    task = task_for(byt5, f"eval.beams={beams}")
    model = scripted(task.network().load(byt5), lambda at: letter(at % 3))
    (alone,), (beside, longer) = answers(task, model, ["a"]), answers(task, model, ["a", "b" * 80])
    assert alone == beside and "loop" in alone["warning"]
    assert len(alone["text"]) < len(longer["text"]) < 200


def test_a_set_limit_is_told_by_every_verb(mt5, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", [{"source": "one two three", "target": "b"}])
    settings = {"model": mt5, "eval.max_tokens": 3, "text.max_source_tokens": 3}
    (row,) = whisper_ray.predict(settings, data={"input": table})["predictions"]
    assert "source was cut at 3" in row["warning"] and "eval.max_tokens" in row["warning"]
    result = whisper_ray.evaluate(settings, data={"eval": table}, output=tmp_path / "out")
    assert result["warnings"] == [f"1 of 1 rows, from line 1: {row['warning']}"]
    assert read_json_lines(tmp_path / "out/evaluation.jsonl")[0]["warning"] == row["warning"]


def test_serving_logs_what_was_cut(byt5, caplog):
    served = Predictor(str(byt5))
    scripted(served._model, lambda at: letter(0))
    assert served.predict(pd.DataFrame({"text": ["a"]})) == ["a" * 128]
    assert "Row 1: The model went round in a loop" in caplog.text


def test_a_long_source_is_read_whole_and_trains_as_before(byt5, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", [{"source": "a" * 700, "target": "b"}])
    task = task_for(byt5)
    index = task.index(table, "eval")
    (batch,) = task.encode_for_evaluation(index.table.to_pylist())
    assert (batch.inputs["input_ids"].shape, index.notes) == ((1, 701), [])
    assert index.column("length").tolist() == [512]  # a stored run's fingerprint holds it
    assert "cut at 2,048" in task.encode_inputs(["a" * 3000])[0].warnings[0]


def test_what_the_tokenizer_cannot_give_back_is_counted_and_named(mt5, byt5, tmp_path):
    targets = ["fine", "milk\neggs", "why？\nso", "a\tb  c", "cafe\u0301", "1 < 2" + " or so" * 9]
    table = write_rows(tmp_path / "a.jsonl", [{"source": "a  b", "target": t} for t in targets])
    *_, note = whisper_ray.check(model=mt5, data={"train": table})["notes"]
    assert "line 2: 4 of 6 targets" in note
    assert "(line break) in 2" in note and "'？'" in note and "'<'" in note and "(tab) in 1" in note
    assert whisper_ray.check(model=byt5, data={"train": table})["notes"] == []


# Whisper's tokens.
STOP, NO_TIMESTAMPS, ZERO, ADDED, GERMAN, TRANSLATE = 50257, 50363, 50364, 51865, 50261, 50358


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_tone(tmp_path_factory.mktemp("clip") / "a.wav", 30)


def scripted_task(folder, *settings):
    """A script is the same at any temperature, and its clip is a tone."""
    return task_for(folder, "decode.vad=false", "decode.retries=0", *settings)


def words(whisper, tokens):
    return hf.AutoTokenizer.from_pretrained(whisper).decode(list(tokens)).strip()


@pytest.mark.parametrize("setting", ["eval.beams=1", "predict.timestamps=true"])
def test_a_limit_in_whispers_folder_cuts_nothing(whisper, clip, tmp_path, setting):
    folder = shutil.copytree(whisper, tmp_path / "m")
    edit(folder / "generation_config.json", max_length=20, language="en")

    def say(at):
        return ZERO if at == 3 else 1000 + at if at < 34 else STOP

    task = scripted_task(folder, setting)
    model = scripted(task.network().load(folder), say)
    (row,) = answers(task, model, [clip.read_bytes()])
    assert (row["text"], row["warning"]) == (words(whisper, range(1004, 1034)), "")
    assert read_json(save(model, task, tmp_path) / "generation_config.json")["max_length"] == 448
    (row,) = answers(
        scripted_task(folder, setting, "eval.max_tokens=9"), model, [clip.read_bytes()]
    )
    assert "eval.max_tokens" in row["warning"]


@pytest.mark.parametrize("beams", [1, 2])
def test_a_limit_in_whispers_folder_still_ends_a_loop_once_saved(whisper, clip, tmp_path, beams):
    task = scripted_task(whisper, f"eval.beams={beams}")
    task.language = "en"
    saved = save(task.network().load(whisper), task, tmp_path)
    model = scripted(task.network().load(saved), lambda at: 1002)
    (row,) = answers(task, model, [clip.read_bytes()])
    assert row["text"] == words(whisper, [1002] * 12) and "loop" in row["warning"]


@pytest.mark.parametrize("has_segments", [True, False])
def test_a_clip_that_overflows_the_decoder_goes_on_or_says_so(whisper, clip, has_segments):
    """Its 60 words need two windows, of which the first ends after 15 s."""
    task, windows = scripted_task(whisper), []
    task.language = "en"

    def say(at):
        if at == 3:
            windows.append(at)
            return ZERO
        if len(windows) == 1 and has_segments and at in (34, 35):
            return ZERO + 750
        if len(windows) == 2:
            return 1030 + at if at < 34 else STOP
        return 1000 + at

    model = scripted(task.network().load(whisper), say)
    model.config.max_target_positions = model.generation_config.max_length = 48
    (row,) = answers(task, model, [clip.read_bytes()])
    if has_segments:
        assert (row["text"], row["warning"]) == (words(whisper, range(1004, 1064)), "")
    else:
        assert "Words are missing" in row["warning"]


@pytest.fixture(scope="module")
def laughing(whisper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("laughing")
    tokenizer = hf.AutoTokenizer.from_pretrained(whisper)
    tokenizer.add_tokens(["[laugh]"])
    model = hf.WhisperForConditionalGeneration.from_pretrained(whisper, use_kernels=False)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.generation_config.language = "en"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("setting", ["eval.beams=1", "eval.beams=2", "predict.timestamps=true"])
def test_added_tokens_are_text(laughing, clip, setting):
    task = scripted_task(laughing, setting)
    model, read = task.network().load(laughing), []
    script = {3: ZERO, 4: ADDED, 5: ADDED, 6: 1002, 7: ZERO + 100}
    if "timestamps" not in setting:
        del script[7]

    def hear(module, inputs, output):
        tokens = inputs[0][0].tolist()
        read.extend(tokens if len(read) < 3 else tokens[:1])  # later, the others are beams

    def say(module, inputs, logits):
        return 99.0 * torch.zeros_like(logits).index_fill(
            -1, torch.tensor(script.get(len(read), STOP)), 1
        )

    model.model.decoder.embed_tokens.register_forward_hook(hear)
    model.proj_out.register_forward_hook(say)
    (row,) = answers(task, model, [clip.read_bytes()])
    assert row["text"] == words(laughing, [ADDED, ADDED, 1002]) and ADDED in read
    assert [s["end"] for s in row["segments"]] == [2 if 7 in script else 30]


def test_a_transcript_may_hold_an_added_token(laughing, tmp_path):
    rows = [demo_clips(1)[0] | {"text": text} for text in ("so [laugh]", "so <|1.00|>")]
    task = task_for(laughing)
    index = task.index(write_rows(tmp_path / "a.jsonl", rows), "train")
    assert [reject[:2] for reject in index.rejects] == [(2, "control_token")]
    assert ADDED in task.encode_for_evaluation(index.table.to_pylist())[0].inputs["labels"]


@pytest.mark.parametrize(
    ("file", "kind"), [("generation_config.json", "hf"), ("config.json", "ctranslate2")]
)
def test_forced_decoder_ids_name_the_language_and_the_task(whisper, tmp_path, file, kind):
    folder = shutil.copytree(whisper, tmp_path / "m")
    edit(folder / file, forced_decoder_ids=[[1, GERMAN], [2, TRANSLATE], [3, NO_TIMESTAMPS]])
    assert (task_for(folder).language, task_for(folder).translates) == ("de", True)
    assert task_for(whisper).language is None  # though its config.json, as OpenAI's, names English
    whisper_ray.export(model=folder, export={"format": kind, "to": tmp_path / "out"})
    saved = read_json(tmp_path / "out/generation_config.json")
    assert (saved["language"], saved["task"]) == ("de", "translate")
    assert kind == "hf" or "language='de'" in (tmp_path / "out/README.md").read_text()
