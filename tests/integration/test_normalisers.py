"""Scores follow the language."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import whisper_ray
from tests.support import demo_clips, task_for, transcription_scores, write_rows
from whisper_ray.metrics import generation_tallies, scores_of
from whisper_ray.tasks.speech.decoding.segments import transcript_of
from whisper_ray.tasks.speech.network import WhisperNetwork


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture(scope="module")
def score(whisper):
    task = task_for(whisper)

    def score(language, reference, hypothesis):
        task.language = language
        return task.score([reference], [hypothesis])

    return score


SAME = [
    ("zh", "今天，天气很好。", "今天天气很好"),
    ("zh", "我 用 iPhone 打 电话", "我用iphone打电话！"),
    ("ja", "はい、人々は「コーヒー」が好きです。", "はい人々はｺｰﾋｰが好きです"),
    ("th", "สวัสดี ครับ เเมว", "สวัสดี\u200bครับแมว"),
    ("lo", "ສະບາຍ ດີ", "ສະບາຍດີ"),
    ("km", "ខ្ញុំ\u200bស្រលាញ់ អ្នក។", "ខ្ញុំស្រលាញ់អ្នក"),
    ("my", "မင်္ဂလာ ပါ။", "မင်္ဂလာပါ"),
    ("bo", "བཀྲ་ཤིས་ བདེ་ལེགས།", "བཀྲ་ཤིས་བདེ་ལེགས་"),
    ("tr", "IŞIK İYİ", "ışık iyi"),
    ("tr", nfd("İstanbul’da"), "istanbulda"),
    ("az", "BAKI ŞƏHƏRİ", "Bakı şəhəri"),
    ("en", "I LIKE İSTANBUL", "i like istanbul"),
    ("ar", "ذَهَبَ الوَلَدُ إِلَى هٰذَا", "\u200fذهـــب الولد إلى هذا"),
    ("ar", "كتابي ١٢٣", "کتابی 123"),
    ("fa", "يك كتاب ۱۲ موسى", "یک کتاب ١٢ موسی"),
    ("fa", "می\u200cروم و می\u200cآیم\u200c", "میروم و می آیم"),
    ("fa", "خانهٔ ما", "خانه ما"),
    ("he", "שָׁלוֹם עוֹלָם", "\u202bשלום עולם\u202c"),
    ("de", "Donau\u00addampf\u200bschiff\ufeff", "Donaudampfschiff"),
    ("de", "Straße, daß MASSE", "STRASSE dass Maße"),
    ("en", "don’t canʼt won´t", "don't can't won`t"),
    ("uk", "пʼять м’яч", "п'ять м'яч"),
    ("uz", "Oʻzbek bog‘", "o'zbek bog'"),
    ("el", "Ο ΚΑΛΟΣ ΚΟΣΜΟΣ", "ο καλός κόσμοσ"),
    ("ru", "Ещё за\u0301мок", "еще замок"),
    ("ro", "şi ţara", "și țara"),
    ("hy", "Ինչպե՞ս ես", "ինչպես ես"),
    ("ml", "അവന്\u200d", "അവൻ"),
    ("vi", nfd("Tiếng Việt"), "tiếng việt"),
    ("en", "it cost (ten dollars) and [very] little", "it cost ten dollars and very little"),
    ("en", "(noise) so [upbeat music] we <unk> left", "so we left [BLANK_AUDIO]"),
    ("en", "we like art (music) a lot (music)", "we like art music a lot"),
    ("de", "[Musik] guten Tag", "guten Tag (Beifall)"),
    ("zh", "他（我的朋友）来了【掌声】", "他我的朋友来了"),
]


@pytest.mark.parametrize(("language", "reference", "hypothesis"), SAME)
def test_what_a_reader_calls_identical_scores_zero(score, language, reference, hypothesis):
    for pair in ((reference, hypothesis), (hypothesis, reference)):
        scores = score(language, *pair)
        assert (scores["wer"], scores["cer"]) == (0, 0)
        assert scores["wer_raw"] > 0 and scores["cer_raw"] > 0


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis"),
    [
        ("hi", "काम", "कम"),
        ("ta", "பால்", "பல்"),
        ("th", "ไม้", "ไม่"),
        ("ja", "がき", "かき"),
        ("ko", "아버지가 방에", "아버지 가방에"),
        ("tr", "SIK", "sik"),
        ("ar", "على", "علي"),
        ("ar", "سأل", "سال"),
        ("ps", "سړي", "سړی"),
        ("fa", "به من", "بهمن"),
        ("yi", "פּאַר", "פאר"),
        ("el", "πότε", "ποτέ"),
        ("de", "in Maßen", "in Massen"),
        ("de", "schön", "SCHON"),
        ("ru", "мой", "мои"),
        ("be", "усё", "усе"),
        ("mk", "ќе", "ке"),
        ("haw", "ʻai", "ai"),
        ("yo", "ọkọ\u0301", "ọkọ\u0300"),
        ("en", "we're", "were"),
        ("en", "it cost (ten dollars)", "it cost"),
        ("en", "it is [very] good", "it is good"),
        ("en", "yes", "yes (thanks for watching)"),
    ],
)
def test_real_differences_count(score, language, reference, hypothesis):
    scores = score(language, reference, hypothesis)
    assert scores["wer"] > 0 and scores["cer"] > 0


def test_each_row_of_an_evaluation_follows_its_own_language(whisper, tmp_path, monkeypatch):
    said = {"tr": ("KIZ", "kız"), "en": ("I VISIT IĞDIR", "i visit iğdir"), "de": ("so", "so")}
    clips = zip(demo_clips(3), said.items(), strict=True)
    rows = [clip | {"language": code, "text": text} for clip, (code, (text, _)) in clips]

    def predict(network, model, batch):
        code_of = {token: code for code, token in network.vocabulary.languages.items()}
        for at, (token, _) in enumerate(batch.inputs["prefixes"].tolist()):
            segment = {"text": said[code_of[token]][1], "confidence": 1.0}
            batch.details[at] = transcript_of([segment], code_of[token])
        return [row["text"] for row in batch.details.values()], 0.0

    monkeypatch.setattr(WhisperNetwork, "predict", predict)
    table = write_rows(tmp_path / "a.jsonl", rows)
    result = whisper_ray.evaluate(model=whisper, data={"eval": table}, output=tmp_path / "out")
    assert result["metrics"]["cer"] == 0 < result["metrics"]["cer_raw"]
    assert [group["metrics"]["wer"] for group in result["by"]["language"]] == [0, 0, 0]


def test_without_a_language_the_letters_decide():
    pairs = [pair for language, *pair in SAME if language in ("zh", "tr", "ar", "fa", "ru", "uk")]
    assert transcription_scores(*zip(*pairs, strict=True))["cer"] == 0


@given(st.text("aIıİßΣςέΕ ()[]<>'\u200c\u0301今يی"), st.sampled_from([None, "tr", "fa", "el"]))
def test_any_text_equals_itself(score, text, language):
    assert score(language, text, text)["cer"] == 0


def test_basic_is_the_rule_that_stored_runs_began_with(whisper):
    task = task_for(whisper, "eval.normaliser=basic")
    assert task.score(["今天，天气 (很好)"], ["今天天气"])["cer"] == 1 / 5


@pytest.mark.parametrize(
    ("wanted", "written"),
    [
        (nfd("Il a été là hier."), "Il a é\u00adté là\u200e hier."),
        ("今天 天气 很好", "今天天气很好"),
    ],
)
def test_text_that_looks_the_same_gets_full_marks(wanted, written):
    scores = scores_of(generation_tallies([wanted], [written]))
    assert scores == pytest.approx({"chrf": 100, "bleu": 100, "exact_match": 1, "rouge_l": 1})


def test_case_counts_in_text_but_for_rouge():
    scores = scores_of(generation_tallies(["IŞIK İYİ"], ["ışık iyi"]))
    assert (scores["exact_match"], scores["chrf"], scores["rouge_l"]) == (0, 0, 1)
