"""Scores saved folders with transformers alone: on their own language, and on what they may forget.

python -m benchmarks.quality.skills TABLE OTHER_LANGUAGES SOUNDS MODEL [MODEL ...]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.metrics.normalisers import as_spoken, words_of
from whisper_ray.reporting.words import fault_of
from whisper_ray.tasks.speech.skills.measures import capped_cer
from whisper_ray.training.allocator import reuse_freed_memory

BATCH, MOST_TOKENS, QUIET_CLIPS, QUIET_GAIN = 10, 128, 20, 0.02


class Stock:
    """The encoder runs once for each clip, however often that is decoded."""

    def __init__(self, folder: str) -> None:
        self.model = hf.WhisperForConditionalGeneration.from_pretrained(folder).float().eval()
        self.processor = hf.AutoProcessor.from_pretrained(folder)

    def hear(self, sounds: list[np.ndarray]) -> torch.Tensor:
        features = (
            self.processor(s, sampling_rate=SAMPLE_RATE, return_tensors="pt") for s in sounds
        )
        return torch.cat([self.model.model.encoder(f.input_features)[0] for f in features])

    def first(self, heard: torch.Tensor) -> tuple[np.ndarray, list[str]]:
        """Each row's no-speech probability, and its likeliest language."""
        generation, parts = self.model.generation_config, heard.split(1)
        start = torch.tensor([[generation.decoder_start_token_id]])
        logits = (self.model(encoder_outputs=(h,), decoder_input_ids=start).logits for h in parts)
        first, (names, ids) = (
            torch.cat([*logits])[:, 0],
            zip(*generation.lang_to_id.items(), strict=True),
        )
        silent = first.softmax(1)[:, generation.no_timestamps_token_id - 1].numpy()
        return silent, [names[at].strip("<|>") for at in first[:, ids].argmax(1)]

    def write(self, heard: torch.Tensor, languages: list[str], prompt: str = "") -> list[str]:
        texts = []
        for at in range(0, len(heard), BATCH):
            tokens = self.model.generate(
                encoder_outputs=BaseModelOutput(heard[at : at + BATCH]),
                language=languages[at : at + BATCH],
                max_new_tokens=MOST_TOKENS,
                prompt_ids=self.processor.get_prompt_ids(prompt, "pt") if prompt else None,
            )
            texts += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return texts


def errors_of(clips: list[dict[str, Any]], texts: list[str]) -> tuple[float, int]:
    """The CER, with each clip's errors held to its length, and the clips that loop."""
    pairs = [as_spoken(c["target"], t, c["language"]) for c, t in zip(clips, texts, strict=True)]
    loops = sum(fault_of(*map(words_of, pair), is_literal=True) == "looping" for pair in pairs)
    return 100 * capped_cer(pairs), loops


def pieces_of(folder: Path) -> list[np.ndarray]:
    """Of each recording, 30 s and up to three pieces of 5 s. Then silence of both lengths."""
    five, pieces = 5 * SAMPLE_RATE, []
    for sound in (audio.load(str(file))[: 6 * five] for file in sorted(folder.iterdir())):
        pieces += [sound, *(sound[at : at + five] for at in range(0, len(sound) - five, 2 * five))]
    return [*pieces, np.zeros(five, np.float32), np.zeros(6 * five, np.float32)]


def own_language(stock: Stock, clips: list[dict[str, Any]], is_brief: bool) -> dict[str, str]:
    sounds, languages = [audio.load(c["audio"]) for c in clips], [c["language"] for c in clips]
    heard = stock.hear(sounds)
    cer, loops = errors_of(clips, stock.write(heard, languages))
    scores = {"CER": f"{cer:.1f}", "loops": str(loops)}
    if is_brief:
        return scores
    half, prompted = len(clips) // 2, []
    for own, other in ((slice(half), clips[-1]), (slice(half, None), clips[0])):
        prompted += stock.write(heard[own], languages[own], other["target"])
    quiet = stock.hear([QUIET_GAIN * sound for sound in sounds[:: len(sounds) // QUIET_CLIPS]])
    silent = np.concatenate([stock.first(heard)[0], stock.first(quiet)[0]]) > 0.6
    return scores | {
        "its language detected": f"{np.mean(np.array(stock.first(heard)[1]) == languages):.0%}",
        "with a prompt": f"{errors_of(clips, prompted)[0]:.1f}",
        "clips taken for silence": f"{silent.sum()} of {len(silent)}",
    }


def the_rest(stock: Stock, others: list[dict[str, Any]], sounds: Path, own: str) -> dict[str, str]:
    heard, languages = (
        stock.hear([audio.load(c["audio"]) for c in others]),
        [c["language"] for c in others],
    )
    cer, _ = errors_of(others, stock.write(heard, languages))
    detected = np.mean(np.array(stock.first(heard)[1]) == languages)
    heard = stock.hear(pieces_of(sounds))
    texts = stock.write(heard, [own] * len(heard))
    return {
        "other languages' CER": f"{cer:.1f}",
        "detected": f"{detected:.1%}",
        "sounds over 0.6": f"{np.mean(stock.first(heard)[0] > 0.6):.0%}",
        "sounds given words": f"{np.mean([bool(text.strip()) for text in texts]):.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "other_languages", "sounds"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--brief", action="store_true", help="score only the table")
    arguments = parser.parse_args()
    reuse_freed_memory()
    torch.set_grad_enabled(False)
    hf.logging.set_verbosity_error()
    clips, others, rows = clips_of(arguments.table), clips_of(arguments.other_languages), []
    for folder in arguments.models:
        scores = own_language(stock := Stock(folder), clips, arguments.brief)
        if not arguments.brief:
            scores |= the_rest(stock, others, arguments.sounds, clips[0]["language"])
        rows.append([folder, *scores.values()])
    print_table(["model", *scores], rows)


if __name__ == "__main__":
    main()
