"""Model folders as people have them, against the stock folder that each was cut from."""

import json
import shutil

import pytest
import torch
import transformers as hf

import whisper_ray
from tests.support import WHISPER, save, task_for
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import copy_file, locate

TABLES = ("decoder_start_token_id", "eos_token_id", "no_timestamps_token_id", "prev_sot_token_id")
TABLES += ("lang_to_id", "task_to_id", "is_multilingual", "max_initial_timestamp_index")
SAMPLE = "<|startoftranscript|><|de|><|transcribe|><|0.00|> Grüß Gott!<|30.00|><|endoftext|>"
T4 = {"gpu": "t4", "host_gib": 64}


@pytest.fixture(scope="module")
def stock():
    return ModelFiles.find(WHISPER).folder()


def read(file):
    return json.loads(file.read_bytes())


def edit(file, **changes):
    file.write_text(json.dumps({k: v for k, v in (read(file) | changes).items() if v is not ...}))


def copy(source, folder, *patterns):
    folder.mkdir(parents=True, exist_ok=True)
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        shutil.copyfile(file, folder / file.name)
    return folder


def content(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_trainers_checkpoint_takes_the_tokenizer_above_it(mt5, tmp_path):
    checkpoint = copy(mt5, tmp_path / "out/checkpoint-500", "config.json", "generation*", "*.bin")
    before = content(copy(mt5, tmp_path / "out", "token*"))
    task = task_for(checkpoint)
    saved = save(task.network().load(task.model.folder_with_weights()), task, tmp_path / "run")
    ours, theirs = (hf.AutoTokenizer.from_pretrained(folder) for folder in (saved, mt5))
    assert ours("Grüß Gott!") == theirs("Grüß Gott!")
    assert task.model.digest() == ModelFiles.find(str(mt5)).digest()
    assert content(tmp_path / "out") == before
    with pytest.raises(UserError, match=f"as in model={checkpoint}"):
        task_for(tmp_path / "out")


def test_on_a_bucket_only_the_models_files_are_fetched(mt5, s3, assets_cache):
    for file in mt5.iterdir():
        above = file.name.startswith("token")
        copy_file(file, locate(s3.uri(f"trainer/{'' if above else 'checkpoint-5/'}{file.name}")))
    model = ModelFiles.find(s3.uri("trainer/checkpoint-5")).with_base()
    assert model.digest() == ModelFiles.find(str(mt5)).digest()
    copy_file(mt5 / "config.json", locate(s3.uri("trainer/checkpoint-5/trainer_state.json")))
    assert (model.folder_with_weights() / "tokenizer.json").is_file()
    assert len(list(assets_cache.rglob("*.bin"))) == 1
    assert not list(assets_cache.rglob("trainer_state.json"))


def test_a_checkpoint_without_a_tokenizer_takes_its_bases_if_that_suits(whisper, stock, tmp_path):
    checkpoint = copy(whisper, tmp_path / "checkpoint-500", "config.json", "generation*")
    edit(checkpoint / "config.json", _name_or_path=WHISPER)
    definition = task_for(checkpoint).vocabulary.tokenizer.definition
    assert definition == (stock / "tokenizer.json").read_text()
    edit(checkpoint / "config.json", vocab_size=51870)  # tokens were added, and are not the base's
    with pytest.raises(UserError, match="has no tokenizer"):
        task_for(checkpoint)


@pytest.mark.parametrize("has_controls", [True, False], ids=["of 2022", "only vocab.json"])
def test_an_old_whisper_is_completed_and_saved_as_a_stock_one(
    whisper, stock, tmp_path, has_controls
):
    old = copy(stock, tmp_path / "old", "vocab.json", "merges.txt")
    copy(whisper, old, "config.json", "*.safetensors")
    german = [[1, 50261], [2, 50359], [3, 50363]]
    edit(old / "config.json", forced_decoder_ids=german, max_length=9)
    if has_controls:
        controls = {k: n for k, n in read(stock / "added_tokens.json").items() if n <= 50363}
        (old / "added_tokens.json").write_text(json.dumps(controls))
        special = {"additional_special_tokens": sorted(controls, key=controls.get)}
        (old / "special_tokens_map.json").write_text(json.dumps(special))
        early = {"_from_model_config": True, "forced_decoder_ids": german, "max_length": 9}
        (old / "generation_config.json").write_text(json.dumps(early))
    before, task = content(old), task_for(old, "skills.keep=false")
    assert task.model.read_json("generation_config.json")["forced_decoder_ids"] == german
    saved = save(task.network().load(task.model.folder_with_weights()), task, tmp_path / "run")
    assert content(old) == before
    ours, theirs = (read(folder / "generation_config.json") for folder in (saved, stock))
    assert {key: ours[key] for key in TABLES} == {key: theirs[key] for key in TABLES}
    ours, theirs = (hf.AutoTokenizer.from_pretrained(folder) for folder in (saved, stock))
    tokens = theirs.encode(SAMPLE, add_special_tokens=False)
    assert ours.encode(SAMPLE, add_special_tokens=False) == tokens
    assert ours.decode(tokens, skip_special_tokens=True) == " Grüß Gott!"
    model = hf.WhisperForConditionalGeneration.from_pretrained(saved)
    silence = torch.zeros(1, 80, 3000)
    written = model.generate(silence, language="de", return_dict_in_generate=True).sequences
    assert written[0, :4].tolist() == [50258, 50261, 50359, 50363]


def test_a_folder_of_the_hubs_cache_opens_at_its_main_branch(stock):
    assert ModelFiles.find(str(stock.parent.parent)).folder() == stock


@pytest.mark.parametrize("kind", ["adapter", "run", "run/checkpoints/step-000000002"])
def test_weights_without_a_model_are_planned_and_name_the_next_command(mt5, tmp_path, kind):
    for folder in ("adapter", "run/checkpoints/step-000000002"):
        (tmp_path / folder).mkdir(parents=True)
    settings = {"base_model_name_or_path": str(mt5)}
    (tmp_path / "adapter/adapter_config.json").write_text(json.dumps(settings))
    (tmp_path / "run/run.json").write_text('{"format": 1}')
    (tmp_path / "run/config.yaml").write_text(f"model: {mt5}")
    plans = [whisper_ray.plan(model=model, hardware=T4) for model in (tmp_path / kind, mt5)]
    assert plans[0] == plans[1]
    with pytest.raises(UserError, match=f"whisper-ray export model={tmp_path / kind} export.to"):
        task_for(tmp_path / kind).model.folder_with_weights()


def test_every_shard_of_the_weights_must_be_there(whisper, tmp_path):
    model = hf.WhisperForConditionalGeneration.from_pretrained(whisper)
    model.save_pretrained(copy(whisper, tmp_path, "*.json"), max_shard_size="1MB")
    task = task_for(tmp_path)
    loaded = task.network().load(task.model.folder_with_weights())
    assert torch.equal(loaded.proj_out.weight, model.proj_out.weight)
    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(UserError, match="lists model-00002"):
        task.model.folder_with_weights()


@pytest.mark.parametrize(
    ("name", "data", "refusal"),
    [
        ("config.json", b'{"a":' * 101 + b"1" + b"}" * 101, "over 100 levels"),
        ("tokenizer.json", b"[" * 100_000, "over 100 levels"),
        ("generation_config.json", b" " * (2**24 + 1), "over 16 MiB"),
        ("config.json", b"[]", "not a JSON object"),
        ("model.safetensors", (2**24 + 1).to_bytes(8, "little"), "header is over 16 MiB"),
        ("pytorch_model.bin", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("pytorch_model.bin", b"PK\x03\x04" + bytes(99), "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused_by_name(mt5, tmp_path, name, data, refusal):
    (copy(mt5, tmp_path, "*") / name).write_bytes(data)
    with pytest.raises(UserError, match=f"{name} .*{refusal}"):
        ModelFiles.find(str(tmp_path)).folder_with_weights()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", ...),
        ("d_model", ...),
        ("num_mel_bins", ...),
        ("d_model", "16"),
        ("encoder_layers", 10**9),
        ("max_target_positions", -1),
        ("decoder_attention_heads", 3),
        ("dropout", 7),
    ],
)
def test_a_missing_or_absurd_size_is_refused_by_name(whisper, tmp_path, key, value):
    edit(copy(whisper, tmp_path, "config.json") / "config.json", **{key: value})
    with pytest.raises(UserError, match=f"config.json (has no|gives) {key}"):
        task_for(tmp_path)


@pytest.mark.parametrize("change", [{"num_layers": 1}, {"d_ff": 8}], ids=str)
def test_weights_that_the_config_does_not_describe_are_refused(mt5, tmp_path, change):
    edit(copy(mt5, tmp_path, "*") / "config.json", **change)
    with pytest.raises(UserError, match="are not those that its config"):
        task_for(tmp_path).network().load(tmp_path)


def test_the_digest_follows_the_content_and_not_the_place(mt5, tmp_path):
    def digest():
        return ModelFiles.find(str(copy)).digest()

    copy = shutil.copytree(mt5, tmp_path / "copy")
    for stray in ("README.md", "notes.txt", "trainer_state.json"):
        (copy / stray).write_text("{}")
    seen = [ModelFiles.find(str(mt5)).digest()]
    assert digest() == seen[0]
    for name in ("pytorch_model.bin", "config.json", "tokenizer.json", "whisper_ray.json"):
        with (copy / name).open("ab") as file:
            file.write(b" " if file.tell() else b"{}")
        seen.append(digest())
    assert len(set(seen)) == len(seen)
