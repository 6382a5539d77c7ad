import pytest
import sacrebleu

from tests.support import transcription_scores
from whisper_ray.metrics import generation_tallies, ranking_tallies, scores_of
from whisper_ray.metrics.normalisers import normalise


def generation_scores(references, hypotheses):
    return scores_of(generation_tallies(references, hypotheses))


def test_vowel_signs_survive_normalising():
    assert normalise("प्राचीन, भारत!") == "प्राचीन भारत"


def test_raw_and_normalised_scores_are_both_given():
    scores = transcription_scores(["Hello, world."], ["hello world"])
    assert scores == {"wer": 0, "cer": 0, "wer_raw": 1, "cer_raw": 3 / 13}


def test_one_wrong_character_without_spaces_costs_little_cer():
    scores = transcription_scores(["今日は良い天気ですね"], ["今日は悪い天気ですね"])
    assert (scores["wer"], scores["cer"]) == (1, 0.1)


def test_a_reference_that_normalises_to_nothing_still_counts_insertions():
    assert transcription_scores(["(noise)", "a b c d"], ["oh no", "a b c d"])["wer"] == 0.5
    assert transcription_scores(["(noise)"], [""])["wer"] == 0


def test_errors_are_summed_over_rows_and_not_averaged():
    assert (
        transcription_scores(["a", "b c d e f g h i j"], ["x", "b c d e f g h i j"])["wer"] == 0.1
    )


def test_chrf_and_bleu_are_sacrebleus():
    wanted, written = (
        ["Die Katze sitzt auf der Matte.", "Ja."],
        ["Die Katze sitzt auf Matten.", "Ja."],
    )
    scores = generation_scores(wanted, written)
    assert scores["chrf"] == sacrebleu.corpus_chrf(written, [wanted]).score
    assert scores["bleu"] == sacrebleu.corpus_bleu(written, [wanted]).score > 0
    assert scores["exact_match"] == 0.5


@pytest.mark.parametrize(
    ("wanted", "written"),
    [
        ("a b c d", "A, b x d"),
        ("ذهب الولد إلى المدرسة", "ذهب الولد من المدرسة"),
        ("यह प्राचीन भारत है", "यह नया भारत है"),
        ("天气很好", "天气不好"),
    ],
)
def test_rouge_l_works_in_any_script(wanted, written):
    assert generation_scores([wanted], [written])["rouge_l"] == 0.75


def test_bleu_counts_characters_where_there_are_no_spaces():
    assert (
        50
        < generation_scores(["今天的天气非常好我们去公园"], ["今天的天气非常好我们去学校"])["bleu"]
        < 100
    )


def test_rankings():
    ranking = [str(n) for n in range(1, 13)]
    scores = scores_of(ranking_tallies([["1"], ["9", "4"], ["11"], ["x"]], [ranking] * 4))
    assert scores == {
        "hits_at_1": 0.25,
        "hits_at_10": 0.5,
        "mrr": pytest.approx((1 + 1 / 4 + 1 / 11) / 4),
    }
