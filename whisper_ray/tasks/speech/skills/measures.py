"""Scores a model on the probes, as a plain runtime would use it: with no VAD, and no retry."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.metrics.normalisers import as_spoken
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.decoding.generation import NO_SPEECH, Generator, Windows
from whisper_ray.tasks.speech.decoding.segments import Span, broke_off_at, spans_in
from whisper_ray.tasks.speech.vocabulary import SAMPLES_PER_POSITION, Vocabulary

_ROWS_AT_ONCE = 5
_LEAST_PROGRESS = 5 * SAMPLE_RATE  # so that a broken model costs little time
_MISSED_SECONDS = 5.0  # the most that one clip adds to the timestamp error


def measure_skills(
    model: Whisper, vocabulary: Vocabulary, probes: Mapping[str, Batch]
) -> dict[str, float]:
    generator = Generator(model, vocabulary)
    first, _ = generator.listen(generator.encode(probes["sounds"].inputs["input_features"]))
    skills = {"invented_text": _share(first[:, vocabulary.no_speech] <= NO_SPEECH)}

    clips = probes["clips"]
    heard = generator.encode(clips.inputs["input_features"])
    (prompt,) = vocabulary.encode([clips.details[0]["prompt"]])
    prompted = replace(generator, prompt=prompt[1 - model.config.max_target_positions // 2 :])
    skills |= {"clip_cer": _cer_of(generator, clips, heard)}
    skills |= {"prompt_cer": _cer_of(prompted, clips, heard), **_long(generator, probes["long"])}

    if others := probes.get("others"):
        heard = generator.encode(others.inputs["input_features"])
        detected = torch.cat([*map(generator.detect_language, heard.split(_ROWS_AT_ONCE))])
        skills["other_cer"] = _cer_of(generator, others, heard)
        skills["language_detected"] = _share(detected == others.inputs["prefixes"][:, 0])
    return skills


def _cer_of(generator: Generator, batch: Batch, heard: Tensor) -> float:
    rows = list(batch.details.values())
    generator = _limited(generator, rows)
    parts = (heard.split(_ROWS_AT_ONCE), batch.inputs["prefixes"].split(_ROWS_AT_ONCE))
    answers = [answer for some in map(Windows, *parts) for answer in generator.write(some)]
    return _cer(generator.vocabulary, rows, (answer.tokens for answer in answers))


def _long(generator: Generator, batch: Batch) -> dict[str, float]:
    """Window after window, each from where the model says that the last one broke off."""
    about, model = batch.details[0], generator.model
    generator, vocabulary = _limited(generator, [about]), generator.vocabulary.with_timestamps()
    window = model.config.max_source_positions * SAMPLES_PER_POSITION
    latest = getattr(model.generation_config, "max_initial_timestamp_index", None) or window
    spans: list[Span] = []
    at = 0
    while at < about["samples"]:
        frames = slice(at // HOP_SAMPLES, (at + window) // HOP_SAMPLES)
        heard = generator.encode(batch.inputs["input_features"][..., frames])
        limits = [vocabulary.timestamp(0) + latest]
        (answer,) = generator.write(Windows(heard, batch.inputs["prefixes"], limits))
        found = spans_in(answer.tokens, answer.log_probabilities, vocabulary, timed=True)
        if not (answer.no_speech > NO_SPEECH and answer.is_unsure):
            spans += [span._replace(start=at + span.start) for span in found if span.tokens]
        at += max(broke_off_at(found, is_cut=False) or window, _LEAST_PROGRESS)
    errors = (
        min([_MISSED_SECONDS, *(abs(span.start - start) / SAMPLE_RATE for span in spans)])
        for start in about["starts"]
    )
    tokens = [token for span in spans for token in span.tokens]
    return {"long_cer": _cer(vocabulary, [about], [tokens]), "timestamp_error": fmean(errors)}


def _limited(generator: Generator, rows: Sequence[dict[str, Any]]) -> Generator:
    """A loop would take longer than all the rest, and its errors are capped anyway."""
    texts = generator.vocabulary.encode([row["target"] for row in rows])
    return replace(generator, max_tokens=3 * max(map(len, texts)) // 2 + 12)


def _cer(
    vocabulary: Vocabulary, rows: Sequence[dict[str, Any]], written: Iterable[list[int]]
) -> float:
    texts = vocabulary.tokenizer.decode([[*filter(vocabulary.is_text, row)] for row in written])
    pairs = [
        as_spoken(r["target"], text, r["language"]) for r, text in zip(rows, texts, strict=True)
    ]
    return capped_cer(pairs)


def capped_cer(pairs: Sequence[tuple[str, str]]) -> float:
    """Of targets and predictions. Each row's errors are held to its length."""
    errors = sum(min(Levenshtein.distance(*pair), len(pair[0])) for pair in pairs)
    return errors / max(sum(len(target) for target, _ in pairs), 1)


def _share(marks: Tensor) -> float:
    return fmean(marks.tolist())
