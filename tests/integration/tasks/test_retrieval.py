"""A generative index, from documents alone. bm25s and transformers are the references."""

import json
from pathlib import Path

import bm25s
import numpy as np
import pytest
import torch
import transformers as hf

import whisper_ray
from tests.support import demo_clips, task_for, tensors, training_without_ray, write_rows
from whisper_ray.data.corpora import load_splits
from whisper_ray.data.schedule import Schedule, ScheduleSpec
from whisper_ray.storage import read_json, read_json_lines
from whisper_ray.tasks.retrieval.documents import terms_of
from whisper_ray.tasks.retrieval.ids import spell_by_words
from whisper_ray.training.engine.adam import relative_scales

TEXTS = list(dict.fromkeys(clip["text"] for clip in demo_clips(60)))[:36]
DOCUMENTS = [{"text_id": f"d{n}", "text": " ".join(TEXTS[3 * n : 3 * n + 3])} for n in range(12)]
QUERIES = [{"text_id": f"d{n}", "text": TEXTS[3 * n + 1]} for n in range(12)]


def prepared(model, folder, rows, **settings):
    task = task_for(model, {"data.train": (table := write_rows(folder / "a.json", rows))}, settings)
    return task, task.examples_to_train_on(task.index(table, "train"), None)


def rows_of(task, index, step, seed=0):
    groups = Schedule(len(index), 200, seed).share(step, task.group_size).groups
    return task.arrange_groups(index, groups)


def test_queries_come_from_all_of_a_document_by_the_seed_and_the_step(mt5, tmp_path):
    long = {"text_id": "long", "text": " ".join(f"w{n}" for n in range(3000))}
    task, index = prepared(
        mt5, tmp_path, [*DOCUMENTS, long, QUERIES[0]], text={"max_source_tokens": 64}
    )

    def drawn(*when):
        return [
            (row.examples[0]["source"], row.examples[0]["target"])
            for row in rows_of(task, index, *when)
        ]

    assert drawn(1) == drawn(1) and drawn(1) != drawn(2) and drawn(1) != drawn(1, 5)
    texts = {row["text_id"]: row["text"].split() for row in (*DOCUMENTS, long)}
    assert all(set(query.split()) <= set(texts[name]) for query, name in drawn(1))
    places = [int(word[1:]) for query, name in drawn(1) if name == "long" for word in query.split()]
    assert min(places) < 150 and max(places) > 2850
    assert index.table["source"].to_pylist().count(QUERIES[0]["text"]) == 4  # a real one, repeated


def test_the_loss_is_the_stock_models_among_the_tokens_of_ids(mt5, tmp_path):
    task, index = prepared(mt5, tmp_path, DOCUMENTS)
    inputs = tensors(task.encode(rows_of(task, index, 1)[:9]))
    ours = task.network().objective(task.network().load(mt5)).eval()(**inputs)
    given = {name: inputs[name] for name in ("input_ids", "attention_mask", "decoder_input_ids")}
    logits = hf.AutoModelForSeq2SeqLM.from_pretrained(mt5)(**given).logits.flatten(0, 1)
    among = logits[inputs["scored"]][:, inputs["id_tokens"]]
    assert among.shape[1] == len(DOCUMENTS) + 1
    torch.testing.assert_close(
        ours, torch.nn.functional.cross_entropy(among, inputs["labels"], reduction="sum")
    )


def test_ids_are_telling_tokens_and_stay_unique_for_copies_and_stay_as_they_were():
    documents = [[5, 6, 7, 7], [5, 6, 8], *[[5, 9]] * 300, [2]]
    ids = list(map(str, range(len(documents))))
    spellings = spell_by_words(ids, documents, {"1": (6,), "gone": (9,)}, silent={0, 1, 2})
    assert spellings[:2] == [(7,), (6,)] and len({*spellings, (9,)}) == len(ids) + 1
    assert not {0, 1, 2} & {token for spelling in spellings for token in spelling}


def test_a_rate_follows_the_size_of_its_weights():
    small, usual, large, embedding = (
        torch.nn.Parameter(torch.full((4, 4), size)) for size in (0.1, 0.4, 0.4, 1.6)
    )
    assert relative_scales([small, usual, large, embedding], embedding) == [0.25, 1, 1, 128]


def test_terms_ignore_case_and_marks_and_pair_letters_where_no_space_is():
    assert terms_of("Oak's KEEL, हिन्दी 北京市") == ["oak", "s", "keel", "हिन्दी", "北京", "京市"]


def test_documents_alone_become_an_index_that_stands_beside_bm25(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    queries = write_rows(tmp_path / "queries.json", QUERIES)
    settings = {
        "model": mt5,
        "output": (run := tmp_path / "run"),
        "retrieval": {"generator": mt5, "generated": 2},
    }
    settings |= {
        "data": {"train": write_rows(tmp_path / "documents.json", DOCUMENTS), "eval": queries}
    }
    settings["train"] = {"batch_size": 32, "learning_rate": 0.004, "max_steps": 60, "dropout": 0}
    result = whisper_ray.train(settings)
    assert result.baseline["hits_at_1"] < 0.4 < 0.7 < result.final["hits_at_1"]
    (generated,) = run.glob("prepared/*/queries.jsonl")
    assert [row["text_id"] for row in read_json_lines(generated)].count("d3") == 2

    (reference := bm25s.BM25()).index(bm25s.tokenize([row["text"] for row in DOCUMENTS]))
    found, _ = reference.retrieve(bm25s.tokenize([row["text"] for row in QUERIES]), k=1)
    assert result.bm25["hits_at_1"] == np.mean(found[:, 0] == np.arange(12))
    assert "BM25" in result.summary() and "<th>BM25</th>" in Path(result.report).read_text()

    exported = whisper_ray.export(model=run, output=tmp_path / "out").path  # with no corpus at hand
    scores = whisper_ray.evaluate(
        model=exported, data={"eval": queries}, output=tmp_path / "scores"
    )
    assert (scores.metrics, scores.bm25, scores.fused) == (
        pytest.approx(result.final),
        result.bm25,
        result.fused,
    )
    fused = whisper_ray.predict(
        model=exported, data={"input": queries}, retrieval={"fuse": True}
    ).predictions
    assert (
        np.mean([row["text"] == f"d{n}" for n, row in enumerate(fused)])
        == result.fused["hits_at_1"]
    )
    assert read_json(run / "model/whisper_ray.json")["format"] == 2
    head = hf.AutoModelForSeq2SeqLM.from_pretrained(exported).lm_head.weight
    assert torch.equal(head, torch.load(mt5 / "pytorch_model.bin")["lm_head.weight"])
    assert json.loads(json.dumps(whisper_ray.train(settings))) == result


def test_corpora_keep_their_weights_among_the_made_queries(mt5, tmp_path):
    parts = {"a": [*DOCUMENTS[:2], QUERIES[0]], "b": DOCUMENTS[2:]}
    corpora = [
        {"path": write_rows(tmp_path / f"{n}.json", rows), "weight": 1} for n, rows in parts.items()
    ]
    task = task_for(mt5, {"data.train": corpora})
    index = task.examples_to_train_on(load_splits(task, task.spec.data)[0], None)
    groups = Schedule.of(index, ScheduleSpec(len(index), 0)).share(1, task.group_size).groups
    drawn = [row.examples[0] for row in task.arrange_groups(index, groups)]
    assert np.mean([row["target"] in ("d0", "d1") for row in drawn]) == pytest.approx(0.5, abs=0.02)
    texts = {row["text_id"]: row["text"] for row in DOCUMENTS}
    assert all(row["source"].split()[0] in texts[row["target"]] for row in drawn)
