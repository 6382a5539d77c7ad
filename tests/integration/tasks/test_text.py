from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf

from tests.support import FLAN, make_t5, save, sentence_pairs, task_for, tensors, write_rows
from whisper_ray.errors import UserError
from whisper_ray.storage import read_json
from whisper_ray.tasks import loss
from whisper_ray.tasks.text.layers import ThriftyDropout


def indexed(model, folder, rows, split="train", **settings):
    table = write_rows(folder / f"{split}.jsonl", rows)
    task = task_for(model, {f"data.{split}": table}, settings)
    return task, task.index(table, split)


def one_pass(task, index):
    return task.encode(task.arrange(index.table.to_pylist(), np.random.RandomState(0)))


def predict(task, index, model):
    (batch,) = task.encode_for_evaluation(index.table.to_pylist())
    with torch.no_grad():
        return task.network().predict(model, replace(batch, inputs=tensors(batch)))[0]


@pytest.mark.parametrize(
    ("family", "separate_head", "by_bytes"),
    [
        ("mt5", True, False),
        ("umt5", True, False),
        ("t5", True, False),
        ("t5", False, False),
        ("t5", True, True),
    ],
    ids=["mT5", "umT5", "Flan-T5", "T5", "ByT5"],
)
def test_loss_gradients_and_export_are_stock(
    tmp_path, monkeypatch, family, separate_head, by_bytes
):
    monkeypatch.setattr(loss, "CHUNK_LOGITS", 2**18)  # several chunks
    folder = make_t5(
        tmp_path / "m", family, separate_head, hf.ByT5Tokenizer() if by_bytes else None
    )
    rows = [*sentence_pairs(3), {"source": "two  spaces,\na line", "target": "Größe"}]
    task, index = indexed(folder, tmp_path, rows, text={"prefix": "say: "})
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    collated = hf.DataCollatorForSeq2Seq(tokenizer)(
        [tokenizer("say: " + row["source"], text_target=row["target"]) for row in rows]
    )
    stock = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    expected = stock(**collated).loss
    expected.backward()

    batch, model = one_pass(task, index), task.network().load(folder)
    ours = task.network().objective(model)(**tensors(batch)) / batch.tokens
    ours.backward()
    torch.testing.assert_close(ours, expected)
    for mine, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad)
    assert (model.lm_head.weight is not model.shared.weight) == separate_head

    save(model, task, tmp_path)
    reloaded = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(reloaded(**collated).loss, expected)
    assert read_json(tmp_path / "model/config.json")["tie_word_embeddings"] != separate_head
    assert task_for(tmp_path / "model").pair_tokenizer.prefix == "say: "


def test_the_length_limit_covers_the_targets_and_is_saved(tmp_path):
    text = " ".join(["Der alte Mann geht heute mit seinem kleinen Hund in den Park."] * 3)
    english = (
        "The president said on Monday that the government would build new schools, new roads and "
        "new hospitals in the north of the country, and that the work would begin next year."
    )
    rows = [{"source": english, "target": text}]
    task, index = indexed(FLAN, tmp_path, rows, text={"prefix": "Translate to German: "})
    model = task.network().load(task.model.folder_with_weights())
    (ours,) = predict(task, index, model)
    save(model, task, tmp_path)
    saved = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model")
    assert saved.generation_config.max_new_tokens >= index.column("target_length")[0] >= 40
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "model")
    (tokens,) = saved.generate(**tokenizer("Translate to German: " + english, return_tensors="pt"))
    assert len(tokens) > 25
    assert ours == tokenizer.decode(tokens, skip_special_tokens=True)


def test_cut_rows_are_counted_and_teach_no_early_stop(mt5, tmp_path):
    rows = [
        {"source": "one two three", "target": "one two three four"},
        {"source": "the", "target": "the"},
    ]
    task, index = indexed(
        mt5, tmp_path, rows, text={"max_source_tokens": 4, "max_target_tokens": 4}
    )
    assert index.report()["truncated"] == {"source": 0, "target": 1}
    assert (one_pass(task, index).inputs["labels"] == 1).tolist() == [0, 0, 0, 0, 0, 1]


def test_targets_that_the_vocabulary_cannot_spell_are_refused(mt5, tmp_path):
    _, index = indexed(mt5, tmp_path, [{"source": "Run now!", "target": "اركض الآن"}])
    assert index.report()["unknown_share"] == {"source": 0, "target": 0.5}
    with pytest.raises(UserError, match="50% of the target tokens are unknown"):
        index.require_usable(0)


def always(model, token):
    model.lm_head.register_forward_hook(
        lambda module, inputs, logits: logits + 99 * (torch.arange(logits.shape[-1]) == token)
    )
    return model


def test_sentinels_are_counted_and_never_returned_as_ids(mt5, tmp_path):
    task, index = indexed(mt5, tmp_path, [{"source": "a", "target": "b"}])
    model = always(task.network().load(mt5), task.pair_tokenizer.tokenizer.token_id("<extra_id_0>"))
    assert (
        "1 of 1 outputs hold a token such as <extra_id_0>"
        in task.remarks(predict(task, index, model))[0]
    )
    task, index = indexed(mt5, tmp_path, [{"text_id": n, "text": "a"} for n in (5, 55)])
    assert [sorted(ranking) for ranking in predict(task, index, model)] == [["5", "55"]] * 2


@pytest.mark.parametrize("beams", [10, 60])
def test_beam_search_ranks_real_ids_by_their_probability(mt5, tmp_path, beams):
    ids = [str(n) for n in range(990, 1030)] + ["1", "10", "doc-7", "doc-7b", "007"]
    texts = [pair["source"] for pair in sentence_pairs(3)]
    rows = [{"text_id": name, "text": texts[n % 3]} for n, name in enumerate(ids)]
    task, index = indexed(
        mt5, tmp_path, rows, retrieval={"beams": beams, "ids": "given", "whole_vocabulary": True}
    )
    model, tokenizer = task.network().load(mt5), hf.AutoTokenizer.from_pretrained(mt5)
    rankings = predict(task, replace(index, table=index.table.slice(0, 3)), model)
    for text, ranking in zip(texts, rankings, strict=True):
        surprise = {}
        for name in ranking:
            inputs = tokenizer([text], text_target=[name], return_tensors="pt")
            surprise[name] = model(**inputs).loss.item() * inputs["labels"].numel()
        assert len(set(ranking) & set(ids)) == len(ranking) == min(beams, len(ids))
        assert list(surprise.values()) == pytest.approx(sorted(surprise.values()), abs=1e-4)


def test_ids_that_the_model_cannot_tell_apart_are_refused(mt5, tmp_path):
    rows = [{"text_id": name, "text": "a"} for name in ("doc猫", "doc犬")]
    with pytest.raises(UserError, match="are the same tokens"):
        indexed(mt5, tmp_path, rows, text={"max_unknown": 1}, retrieval={"ids": "given"})[
            1
        ].require_usable(0)


def test_a_model_with_missing_weights_is_refused(tmp_path):
    folder = make_t5(tmp_path)
    weights = torch.load(folder / "pytorch_model.bin")
    del weights["decoder.final_layer_norm.weight"]
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="would start at random"):
        task_for(folder).network().load(folder)


def test_a_column_of_ids_beside_a_target_does_not_make_it_retrieval(mt5, tmp_path):
    for extra in ("doc_id", "text_id"):
        task, _ = indexed(mt5, tmp_path, [{extra: 1, "source": "a", "target": "b"}])
        assert task.name == "text"


def test_a_tuned_models_beams_are_kept(mt5, tmp_path):
    task = task_for(mt5, "eval.beams=4")
    saved = save(task.network().load(mt5), task, tmp_path)
    assert task_for(saved).network().load(saved).generation_config.num_beams == 4


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_thrifty_dropout_drops_its_share_everywhere_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    output = ThriftyDropout(rate)(torch.ones(100_001, 4))
    assert (output == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.005)
    assert output.mean() == pytest.approx(1, abs=0.02)
