"""`predict` and `evaluate` on silence, noise, loops, prompts and long recordings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import srt
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

import whisper_ray
from tests.support import WHISPER, demo_clips, task_for, tensors, transcription_scores, write_rows
from whisper_ray import audio
from whisper_ray.job.feeds import EvaluationFeed
from whisper_ray.storage import read_json_lines
from whisper_ray.tasks.base import Part
from whisper_ray.tasks.speech.decoding import generation, stretches
from whisper_ray.tasks.speech.decoding.attention import alignment_heads
from whisper_ray.tasks.speech.decoding.generation import Generator, Windows
from whisper_ray.tasks.speech.decoding.timestamps import TimestampRules
from whisper_ray.tasks.speech.decoding.transcriber import Text, Transcriber
from whisper_ray.tasks.speech.skills.sounds import made_sound

SECOND, END, ZERO, SIZE = 16_000, 50257, 50364, 51865


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")


def noise(seconds, seed=0):
    return 0.03 * made_sound(seconds * SECOND, np.random.RandomState(seed))


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Four sentences in 62 s, with silence or noise before each."""
    clips, sound, starts = demo_clips(4, "eval"), np.zeros(0, np.float32), []
    gaps = (np.zeros(9 * SECOND, np.float32), np.zeros(SECOND, np.float32), noise(20), noise(20, 1))
    for clip, gap in zip(clips, gaps, strict=True):
        starts.append((len(sound) + len(gap)) / SECOND)
        sound = np.concatenate([sound, gap, audio.load(clip["path"])])
    soundfile.write(file := tmp_path_factory.mktemp("talk") / "talk.flac", sound, SECOND)
    return SimpleNamespace(file=file, starts=starts, text=" ".join(c["text"] for c in clips))


def test_cues_begin_with_their_speech_and_a_gap_gets_no_word(talk, tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_SAMPLES", 31 * SECOND)
    result = whisper_ray.predict(
        model=WHISPER, data={"input": talk.file}, output=tmp_path / "a.srt"
    )
    (row,), cues = result["predictions"], list(srt.parse((tmp_path / "a.srt").read_text()))
    assert (row["id"], row["language"], result["warnings"]) == ("talk.flac", "en", [])
    times = np.array([(cue.start.total_seconds(), cue.end.total_seconds()) for cue in cues])
    later = times[:, :, None] - talk.starts  # each cue's start and end, after each clip's start
    assert (np.abs(later[:, 0]).min(axis=0) < 0.3).all()
    assert ((later[:, 0] > -0.3) & (later[:, 1] < 4.2)).any(axis=1).all()
    assert " ".join(cue.content for cue in cues) == row["text"]
    assert transcription_scores([talk.text], [row["text"]])["cer"] < 0.2
    assert all(0.3 < segment["confidence"] < 1 for segment in row["segments"])
    assert [path.name for path in tmp_path.iterdir()] == ["a.srt"]


def test_pieces_share_a_window_and_one_that_it_skips_is_heard_alone(talk, monkeypatch):
    transcribe, windows = Transcriber.transcribe, []

    def without_the_last(transcriber, features, *rest, **options):
        texts = transcribe(transcriber, features, *rest, **options)
        windows.append(len(features))
        return [Text(texts[0].segments[:-1])] if len(windows) == 1 else texts

    monkeypatch.setattr(Transcriber, "transcribe", without_the_last)
    row = whisper_ray.load(WHISPER, "decode.beams=1").transcribe(talk.file, words=True)
    assert windows == [1, 2] and transcription_scores([talk.text], [row["text"]])["cer"] < 0.2
    later = np.array([word["start"] for word in row["words"]])[:, None] - talk.starts
    assert (np.abs(later).min(axis=0) < 0.3).all()
    assert ((later > -0.3) & (later < 4.2)).any(axis=1).all()


@pytest.mark.parametrize("kind", ["flac", "mp3"])
def test_stretches_meet_in_a_pause_and_lose_no_sample(whisper, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(stretches, "STRETCH_SAMPLES", 20 * SECOND)
    sound = np.concatenate([np.pad(audio.load(c["path"]), (0, 3000)) for c in demo_clips(18)])
    soundfile.write(file := tmp_path / f"a.{kind}", sound, SECOND)
    task = task_for(whisper)
    index = task.index(
        write_rows(tmp_path / "a.jsonl", [{"path": str(file), "text": "a"}]), "input"
    )
    feed, (clip,) = EvaluationFeed(task, index, 16), index.examples([0])
    assert [part for _, part in feed.batches] == [Part(n, 3) for n in range(3)]
    starts, read = zip(*(stretches.stretch_of(clip, n, 3, True) for n in range(3)), strict=True)
    whole = np.concatenate([each.intact() for each in read])
    assert np.abs(whole - audio.load(str(file))).max() < 0.02
    assert all(np.abs(sound[at - 800 : at + 800]).max() < 0.02 for at in starts[1:])


def test_a_recording_that_is_cut_short_is_never_scored_in_part(
    whisper, talk, tmp_path, monkeypatch
):
    monkeypatch.setattr(stretches, "STRETCH_SAMPLES", 20 * SECOND)
    soundfile.write(file := tmp_path / "a.wav", audio.load(str(talk.file)), SECOND)
    rows = [{"path": str(file), "text": talk.text}, *demo_clips(1)]
    settings = {"model": whisper, "data.language": "en", "eval.max_tokens": 2}
    whole = file.read_bytes()
    file.write_bytes(whole[: 2 * len(whole) // 3])
    (row,) = whisper_ray.predict(settings, data={"input": file})["predictions"]
    assert "Words may be missing: it is cut short at 42" in row["warning"] and row["segments"]
    file.write_bytes(whole)
    read = stretches.read_stretch

    def rotten(clip, start, length):
        lost = [audio.Loss(start / SECOND)] * (start > 0)
        return read(clip, start, length)._replace(losses=lost)

    monkeypatch.setattr(stretches, "read_stretch", rotten)
    table = write_rows(tmp_path / "a.jsonl", rows)
    result = whisper_ray.evaluate(settings, data={"eval": table}, output=tmp_path / "out")
    assert (result["examples"], result["rejected"]) == (1, 1)


def test_sounds_get_no_words_a_quiet_clip_does_and_each_row_has_its_scores(tmp_path):
    (clip,) = demo_clips(1)
    sounds = [np.zeros(5 * SECOND), noise(5), 0.005 * audio.load(clip["path"])]
    for number, sound in enumerate(sounds):
        soundfile.write(tmp_path / f"{number}.wav", sound, SECOND, "FLOAT")
    rows = [{"path": f"{n}.wav", "text": text} for n, text in enumerate(["", "", clip["text"]])]
    data = {"eval": write_rows(tmp_path / "a.jsonl", rows), "language": "en", "no_speech": True}
    result = whisper_ray.evaluate(model=WHISPER, data=data, output=tmp_path / "out")
    silence, noisy, quiet = read_json_lines(Path(result["predictions_file"]))
    assert silence["prediction"] == noisy["prediction"] == "" and silence["cer"] == 0
    assert quiet["cer"] == transcription_scores([clip["text"]], [quiet["prediction"]])["cer"] < 0.4
    assert 0 < quiet["confidence"] < 1 and "No speech was found" in noisy["warning"]


@pytest.fixture(scope="module")
def tiny():
    """whisper-tiny, and what it has heard of two clips."""
    task = task_for(WHISPER, "data.language=en")
    model = task.network().load(task.model.folder_with_weights()).float().eval()
    sounds = [audio.load(clip["path"]) for clip in demo_clips(2)]
    processor = hf.AutoProcessor.from_pretrained(task.model.folder())
    features = processor(sounds, sampling_rate=SECOND, return_tensors="pt").input_features
    generator = Generator(model, task.vocabulary)
    with torch.no_grad():
        heard = generator.encode(features)
    windows = Windows(heard, torch.tensor([task.vocabulary.prefix("en")] * 2))
    return SimpleNamespace(generator=generator, windows=windows, processor=processor)


@pytest.mark.parametrize(
    ("timed", "beams", "prompt", "penalty"),
    [(True, 1, "", 1), (False, 5, "", 1), (True, 3, "Gunwale, futtock.", 1), (False, 2, "", 3.0)],
)
@torch.no_grad()
def test_tokens_and_their_scores_are_those_of_generate(
    tiny, monkeypatch, timed, beams, prompt, penalty
):
    model, vocabulary = tiny.generator.model, tiny.generator.vocabulary
    monkeypatch.setattr(model.generation_config, "num_beams", beams)
    monkeypatch.setattr(model.generation_config, "repetition_penalty", penalty)
    before = vocabulary.encode([prompt])[0] if prompt else ()
    generator = replace(tiny.generator, prompt=before, beams=beams)
    windows = tiny.windows._replace(latest_first=[ZERO + 50] * 2 if timed else None)
    for row, answer in enumerate(generator.write(windows)):
        stock = model.generate(
            encoder_outputs=hf.modeling_outputs.BaseModelOutput(windows.heard[row, None]),
            language="en",
            return_timestamps=timed,
            prompt_ids=tiny.processor.get_prompt_ids(prompt, "pt") if prompt else None,
            force_unique_generate_call=True,
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert stock.sequences[0].tolist()[-len(answer.tokens) :] == answer.tokens
        if beams == 1:
            scores = torch.cat(stock.scores).log_softmax(1).amax(1)
            assert answer.log_probabilities == pytest.approx(scores.tolist(), abs=0.01)


@torch.no_grad()
def test_a_beams_scores_are_those_of_its_tokens_read_again(tiny):
    windows = tiny.windows._replace(latest_first=[ZERO + 50] * 2)
    answers = replace(tiny.generator, beams=5).write(windows)
    again = tiny.generator._decode(windows, generation._as_in([a.tokens for a in answers]))
    for answer, expected in zip(answers, again, strict=True):
        assert answer.log_probabilities == pytest.approx(expected.log_probabilities, abs=1e-3)


@torch.no_grad()
def test_beams_end_on_a_model_that_has_diverged(tiny):
    broken = tiny.windows._replace(heard=tiny.windows.heard * torch.nan)
    answers = replace(tiny.generator, beams=2, max_tokens=3).write(broken)
    assert [0 < len(answer.tokens) <= 3 for answer in answers] == [True, True]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("decode.vad=true", [1, 5]), ("decode.beams=2", [1, 2]), ("eval.beams=3", [3, 3])],
)
def test_a_long_recording_gets_beams_and_a_clip_is_decoded_as_stock(
    whisper, talk, monkeypatch, setting, expected
):
    task, used = task_for(whisper, setting, "data.language=en", "eval.max_tokens=2"), []
    model, write = task.network().load(whisper).eval(), Generator.write
    monkeypatch.setattr(Generator, "write", lambda g, *a: used.append(g.beams) or write(g, *a))
    for file in (Path(demo_clips(1)[0]["path"]), talk.file):
        (batch,), _ = task.encode_inputs([file.read_bytes()]), used.clear()
        with torch.no_grad():
            task.network().infer(model, replace(batch, inputs=tensors(batch)))
        assert set(used) == {expected.pop(0)}


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_timestamps_follow_the_rules_of_transformers(tiny, seed):
    model, random = tiny.generator.model, torch.Generator().manual_seed(seed)
    ours = TimestampRules(tiny.generator.vocabulary, SIZE, model.device)
    theirs, row = hf.WhisperTimeStampLogitsProcessor(model.generation_config, begin_index=0), []
    for _ in range(12):
        logits = torch.randn(1, SIZE, generator=random)
        logits[:, :END] += 8 * torch.rand((), generator=random)
        logits[:, END:ZERO] = -torch.inf
        logits[:, ZERO + 60 * len(row) + 60 :] = -torch.inf
        expected = theirs(torch.tensor([row], dtype=torch.long), logits)
        ours.apply(logits, [row], [ZERO + 50])
        assert torch.equal(logits, expected)
        row.append(int(logits.argmax()))


@torch.no_grad()
def test_a_loop_is_decoded_again_whatever_shares_its_batch(whisper):
    task = task_for(whisper)
    model = task.network().load(whisper).eval()

    def nearly_ends(module, inputs, output):

        output.logits[:, -1] = -30
        output.logits[:, -1, [1002, END]] = torch.tensor([5.0, 4.9])

    model.register_forward_hook(nearly_ends)
    prefixes = torch.tensor([task.vocabulary.prefix("en")] * 2)
    windows = Windows(torch.randn(2, 1500, 16), prefixes)
    looped, _ = Generator(model, task.vocabulary).write(windows)
    assert "loop" in looped.warning and set(looped.tokens) == {1002}
    retrying = Generator(model, task.vocabulary, retries=3)
    (alone,), (first, second) = retrying.write(windows.only([1])), retrying.write(windows)
    assert alone.warning is None and alone.tokens[-1] == END
    assert alone.tokens == first.tokens == second.tokens


@torch.no_grad()
def test_a_search_that_stops_early_is_not_won_by_a_loop(whisper):
    task = task_for(whisper)
    model = task.network().load(whisper).eval()

    def grows_surer(module, inputs, output):
        """Each repetition makes the next likelier, as in a real loop."""
        output.logits[:] = -30
        output.logits[..., END], output.logits[..., 1002] = 0, output.cache.get_seq_length() / 4 - 1

    model.register_forward_hook(grows_surer)
    windows = Windows(torch.randn(1, 1500, 16), torch.tensor([task.vocabulary.prefix("en")]))
    generator = Generator(model, task.vocabulary, beams=2)
    (stock,), (early,) = (replace(generator, stops_early=x).write(windows) for x in (False, True))
    assert len(early.tokens) < 5 < len(stock.tokens)


@pytest.mark.parametrize(
    ("updates", "lead", "is_empty"), [(96, 1, False), (96, 3, True), (369, 1, True)]
)
@torch.no_grad()
def test_a_tuned_model_writes_nothing_only_where_it_is_sure(
    whisper, tmp_path, updates, lead, is_empty
):
    task = task_for(whisper, "data.language=en")
    task.mark_as_tuned(model := task.network().load(whisper).eval(), 1)
    task.mark_as_tuned(model, updates)
    model.generation_config.save_pretrained(tmp_path)
    model.generation_config = hf.GenerationConfig.from_pretrained(tmp_path)

    def leans_to_the_end(module, inputs, output):
        output.logits[:] = -30
        output.logits[..., END], output.logits[..., 1002] = lead, 0

    model.register_forward_hook(leans_to_the_end)
    heard, generator = torch.randn(1, 1500, 16), Generator(model, task.vocabulary)
    (ours,) = generator.write(Windows(heard, torch.tensor([task.vocabulary.prefix("en")])))
    stock = model.generate(
        encoder_outputs=hf.modeling_outputs.BaseModelOutput(heard), language="en"
    )
    assert (1002 not in stock) == (1002 not in ours.tokens) == is_empty
    assert not generator.needs_generate


def test_a_prompt_is_read_by_predict_and_a_bad_one_is_refused(whisper):
    task, read = task_for(whisper, "data.language=en", "decode.prompt=Gunwale"), []
    model = task.network().load(whisper).eval()
    model.model.decoder.embed_tokens.register_forward_pre_hook(lambda _, ids: read.append(ids[0]))
    task.language = "en"
    (batch,) = task.encode_inputs([Path(demo_clips(1)[0]["path"]).read_bytes()])
    with torch.no_grad():
        task.network().infer(model, replace(batch, inputs=tensors(batch)))
    spelt = hf.AutoTokenizer.from_pretrained(whisper).decode(read[0][0])
    assert spelt == "<|startofprev|> Gunwale<|startoftranscript|>"
    with pytest.raises(whisper_ray.UserError, match="is 224 tokens, and Whisper takes 223"):
        task_for(whisper, {"decode.prompt": "a " * 224})
    with pytest.raises(whisper_ray.UserError, match="Give words alone"):
        task_for(whisper, {"decode.prompt": "a <|en|>"})


def test_an_english_model_writes_timed_segments(whisper, talk, tmp_path):
    model = shutil.copytree(whisper, tmp_path / "en")
    saved = json.loads((model / "generation_config.json").read_text())
    saved |= {"is_multilingual": False, "forced_decoder_ids": [[1, 50363]]}
    (model / "generation_config.json").write_text(json.dumps(saved))
    settings = {"model": model, "data.input": talk.file, "eval": {"max_tokens": 4, "beams": 2}}
    (row,) = whisper_ray.predict(settings)["predictions"]
    assert row["language"] == "en" and row["segments"][0]["start"] > 8


def test_a_model_that_lists_heads_it_lacks_is_aligned_by_its_upper_layers():
    config = hf.WhisperConfig(decoder_layers=4, decoder_attention_heads=2)

    def heads(listed):
        generation = SimpleNamespace(alignment_heads=listed)
        return alignment_heads(SimpleNamespace(config=config, generation_config=generation))

    assert heads([[1, 0], [3, 1]]) == [(1, 0), (3, 1)]
    assert heads([[1, 0], [4, 1]]) == heads(None) == [(2, 0), (2, 1), (3, 0), (3, 1)]
