"""mT5's vocabulary spells rare characters in bytes. SentencePiece itself is the reference."""

import shutil

import pytest
import sentencepiece
import torch
import transformers as hf

import whisper_ray
from tests.support import (
    demo_clips,
    largest_gap,
    make_t5,
    save,
    saved_weights,
    task_for,
    write_rows,
)
from whisper_ray.data.corpora import load_splits
from whisper_ray.job.weights import plain_weights
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.tasks.adapters import adapt

RARE = "The keel ꙮ holds 𓅓𓅓 fast"


@pytest.fixture(scope="module")
def mt5_with_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(clip["text"] for clip in demo_clips(100)),
        model_prefix=str(folder / "spiece"),
        vocab_size=400,
        byte_fallback=True,
        minloglevel=2,
        **ids,
    )
    model = make_t5(folder / "model", tokenizer=hf.T5Tokenizer.from_pretrained(folder, extra_ids=0))
    shutil.copy(folder / "spiece.model", model)
    return model


def saved(task, folder):
    return save(task.network().load(task.model.folder_with_weights()), task, folder)


def test_a_rare_character_is_spelt_in_bytes_here_and_by_the_saved_folder(mt5_with_bytes, tmp_path):
    expected = sentencepiece.SentencePieceProcessor(str(mt5_with_bytes / "spiece.model")).encode(
        RARE
    )
    folder = saved(task := task_for(mt5_with_bytes), tmp_path)
    for ours in (each.pair_tokenizer.tokenizer for each in (task, task_for(folder))):
        assert ours.encode([RARE]) == [expected] and ours.decode([expected]) == [RARE]
    stock = hf.AutoTokenizer.from_pretrained(folder)
    assert dict(stock(RARE)) == {
        "input_ids": [*expected, 1],
        "attention_mask": [1] * (len(expected) + 1),
    }
    assert stock.decode([0, *expected, 1], skip_special_tokens=True) == RARE


def test_a_model_that_was_tuned_without_bytes_stays_so(mt5_with_bytes, tmp_path):
    folder = saved(task_for(mt5_with_bytes, "text.byte_fallback=false"), tmp_path)
    (tokens,) = task_for(folder).pair_tokenizer.tokenizer.encode([RARE])
    assert tokens.count(2) == 2 and [*tokens, 1] == hf.AutoTokenizer.from_pretrained(folder).encode(
        RARE
    )


@pytest.mark.parametrize(("kind", "size"), [("bytes", 300), ("flan", 600)])
def test_a_trimmed_model_is_stock_and_spells_all_that_it_did(
    mt5, mt5_with_bytes, tmp_path, kind, size
):
    base, text = (mt5_with_bytes if kind == "bytes" else mt5), "Steam the oak rib"
    table = write_rows(tmp_path / "a.jsonl", [{"source": text, "target": "Caulk the seam"}])
    whole, task = task_for(base), task_for(base, {"text.vocabulary": size, "data.train": table})
    load_splits(task, task.spec.data)
    folder = saved(task, tmp_path)
    tokenizer, kept = hf.AutoTokenizer.from_pretrained(folder), task.saved.kept_tokens
    (before,) = whole.pair_tokenizer.tokenizer.encode([text])
    assert len(tokenizer) == size and [kept[t] for t in tokenizer.encode(text)] == [*before, 1]
    for unseen in (RARE, "Zwölf Boxkämpfer jagen Viktor, 42% (quer)!"):
        old = whole.pair_tokenizer.tokenizer
        assert (
            tokenizer.decode(tokenizer.encode(unseen)[:-1]) == old.decode(old.encode([unseen]))[0]
        )

    def logits(model, tokens):
        tokens, start = torch.tensor([tokens]), torch.tensor([[0]])
        return hf.AutoModelForSeq2SeqLM.from_pretrained(model)(
            tokens, decoder_input_ids=start
        ).logits

    torch.testing.assert_close(
        logits(folder, tokenizer.encode(text)), logits(base, [*before, 1])[..., kept]
    )


def test_a_vocabulary_too_small_to_spell_with_is_refused(mt5_with_bytes, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", [{"source": "a", "target": "b"}])
    with pytest.raises(whisper_ray.UserError, match="entries are needed"):
        whisper_ray.check(model=mt5_with_bytes, data={"train": table}, text={"vocabulary": 200})


def test_plan_counts_a_trimmed_vocabulary_and_proposes_one():
    settings = {"model": "google/mt5-small", "zero.offload": "none", "hardware.gpu": "5gb"}
    whole, trimmed = whisper_ray.plan(settings), whisper_ray.plan(settings, "text.vocabulary=32000")
    assert whole.parameters - trimmed.parameters == 2 * 512 * (250_112 - 32_000)
    assert trimmed.fits and not whole.fits and "text.vocabulary=32000" in " ".join(whole.remedies)


def test_an_adapter_of_a_trimmed_model_is_whole_outside_its_run(mt5_with_bytes, tmp_path):
    table = write_rows(tmp_path / "a.jsonl", [{"source": "Steam the oak rib", "target": "Caulk"}])
    task = task_for(mt5_with_bytes, {"text.vocabulary": 300, "data.train": table, "lora.rank": 2})
    load_splits(task, task.spec.data)
    adapt(model := task.network().load(mt5_with_bytes), task.trainable(task.spec))
    folder = save(model, task, tmp_path)
    with plain_weights(str(tmp_path / "adapter"), Terminal()) as merged:
        ours, theirs = (hf.AutoTokenizer.from_pretrained(each) for each in (merged.model, folder))
        assert ours.get_vocab() == theirs.get_vocab()
        assert largest_gap(saved_weights(merged.model), saved_weights(folder)) == 0
