"""mT5's vocabulary spells rare characters in bytes. SentencePiece itself is the reference."""

import shutil

import pytest
import sentencepiece
import transformers as hf

from tests.support import demo_clips, make_t5, save, task_for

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
