"""Whisper's control tokens, read from the model: large-v3 and the `.en` models number them anew."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.audio.mel import HOP_SAMPLES
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.tokenizer import FastTokenizer

SAMPLES_PER_POSITION = SAMPLE_RATE // 50  # an encoder position, and a timestamp, is 20 ms
FRAMES_PER_POSITION = SAMPLES_PER_POSITION // HOP_SAMPLES
UNKNOWN_LANGUAGE = -1  # in a prefix, until the model has listened
_EMPTY_BIAS = -2.0  # on speech it has led by less than that, and on a sound mostly by more
SPELLINGS = "normalizer.json"

_TIMESTAMP, _TIMESTAMPS = re.compile(r"<\|\d+\.\d+\|>"), 1501
_WHISPERS_CODE = {"nb": "no", "jv": "jw", "fil": "tl", "iw": "he"}


class Segment(NamedTuple):
    start: int  # in samples from the window's start
    end: int
    tokens: Sequence[int]


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: FastTokenizer
    start: int
    end: int
    no_timestamps: int
    transcribe: int | None  # an English-only model names neither task nor language
    languages: dict[str, int]
    translate: int | None = None
    added: tuple[int, ...] = ()
    """Tokens of text, such as `[laugh]`, that were added after the control tokens."""

    @classmethod
    def of(cls, model: ModelFiles) -> "Vocabulary":
        generation = model.read_json("generation_config.json")
        multilingual = generation.get("is_multilingual", "lang_to_id" in generation)
        try:
            vocabulary = cls(
                FastTokenizer.from_file(model),
                start=generation["decoder_start_token_id"],
                end=min(_as_list(generation["eos_token_id"])),
                no_timestamps=generation["no_timestamps_token_id"],
                transcribe=generation["task_to_id"]["transcribe"] if multilingual else None,
                languages={
                    token.strip("<|>"): number
                    for token, number in (generation["lang_to_id"] if multilingual else {}).items()
                },
                translate=generation["task_to_id"].get("translate") if multilingual else None,
            )
        except KeyError as key:
            raise UserError(
                f"model={model.name}: generation_config.json has no {key}. "
                "Copy that file from the OpenAI model that it was tuned from."
            ) from None
        size = model.read_json("config.json")["vocab_size"]
        added = [
            number
            for number, (text, is_special) in vocabulary.tokenizer.added_tokens().items()
            if vocabulary.no_timestamps < number < size
            and number not in vocabulary.languages.values()
            and not (_TIMESTAMP.fullmatch(text) or (is_special and text.startswith("<|")))
        ]
        return replace(vocabulary, added=tuple(sorted(added)))

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def previous(self) -> int:
        """It comes before a prompt."""
        return self.no_timestamps - 2

    @property
    def has_grown(self) -> bool:
        """Whether tokens were added to OpenAI's, for text or for a language."""
        return bool(self.added) or max(self.languages.values(), default=0) > self.no_timestamps

    def with_timestamps(self) -> "Vocabulary":
        """An old tokenizer lacks the timestamps, and gives their numbers to added tokens."""
        last = self.no_timestamps + _TIMESTAMPS
        return replace(self, added=tuple(token for token in self.added if token > last))

    def language_code(self, name: str) -> str | None:
        """Whisper's code for `de`, `de-AT` or `German`; None if this model has no such token."""
        name = name.lower().strip("<|> ")
        code = re.split("[-_]", name)[0]
        code = _WHISPERS_CODE.get(code, code)
        if len(code) > 3 or code == "lao":
            from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

            code = TO_LANGUAGE_CODE.get(name, "")
        return code if code in (self.languages or ["en"]) else None

    def is_text(self, token: int) -> bool:
        """As against a control token or a timestamp."""
        return token < self.end or token in self.added

    def is_timestamp(self, token: int) -> bool:
        return token > self.no_timestamps and token not in self.added

    def language_in(self, prefix: Sequence[int]) -> str | None:
        named = (code for code, token in self.languages.items() if token in prefix)
        return next(named, None) if self.languages else "en"

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Whisper starts each segment with a space; without it, words join at window edges.
        return self.tokenizer.encode([f" {text}" for text in texts])

    @property
    def bias_against_nothing(self) -> list[list[Any]]:
        """A `sequence_bias`. Where no first word is likely, the end token could beat them all."""
        return [[[self.no_timestamps, self.end], _EMPTY_BIAS]]

    def opening(self, prompt: Sequence[int]) -> list[int]:
        """All that the decoder reads, up to its start token."""
        return [self.previous, *prompt, self.start] if prompt else [self.start]

    def prefix(self, language: str | None, translates: bool = False) -> list[int]:
        """What follows the start token, before the choice of timestamps."""
        if self.transcribe is None:
            return []
        task = self.translate if translates and self.translate else self.transcribe
        return [self.languages[language] if language else UNKNOWN_LANGUAGE, task]

    def plain_labels(self, prefix: list[int], texts: Sequence[Sequence[int]]) -> list[int]:
        words = [token for tokens in texts for token in tokens]
        return [*prefix, self.no_timestamps, *words, self.end]

    def timed_labels(
        self, prefix: list[int], segments: Sequence[Segment], unfinished_at: int | None
    ) -> list[int]:
        """A last lone start time is Whisper's sign that speech runs past the window's end."""
        labels = list(prefix)
        for start, end, tokens in segments:
            labels += [self.timestamp(start), *tokens, self.timestamp(end)]
        if unfinished_at is not None:
            labels.append(self.timestamp(unfinished_at))
        return [*labels, self.end]

    def timestamp(self, sample: int) -> int:
        return self.no_timestamps + 1 + round(sample / SAMPLES_PER_POSITION)

    def sample_at(self, timestamp: int) -> int:
        return (timestamp - self.timestamp(0)) * SAMPLES_PER_POSITION


def _as_list(tokens: int | list[int]) -> list[int]:
    return tokens if isinstance(tokens, list) else [tokens]
