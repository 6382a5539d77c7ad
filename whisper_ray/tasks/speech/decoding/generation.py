"""Writes the tokens of a batch of windows, and tries again where they loop or are unsure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import (
    Cache,
    DynamicCache,
    EncoderDecoderCache,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteriaList,
)
from transformers import WhisperForConditionalGeneration as Whisper
from transformers.modeling_outputs import BaseModelOutput

from whisper_ray.tasks.greedy import Choose, decode_greedily, likeliest, needs_generate
from whisper_ray.tasks.limits import LOOPED, cut_at_a_limit, ends_in_a_loop
from whisper_ray.tasks.speech.decoding.beams import search_beams
from whisper_ray.tasks.speech.decoding.encoding import cross_attention_cache, encode
from whisper_ray.tasks.speech.decoding.timestamps import TimestampRules
from whisper_ray.tasks.speech.vocabulary import Vocabulary

NO_SPEECH, UNSURE = 0.6, -1.0  # OpenAI's thresholds: a probability, and a mean log-probability
FULL = (
    "Words are missing: a window held more tokens than Whisper's decoder does. "
    "Split the recording into shorter clips."
)
_SHORTEST_LOOP = 64  # tokens


class Answer(NamedTuple):
    tokens: list[int]
    log_probabilities: list[float]
    no_speech: float
    warning: str | None

    @property
    def is_unsure(self) -> bool:
        return fmean(self.log_probabilities) < UNSURE

    @property
    def merit(self) -> tuple[bool, float]:
        return self.warning != LOOPED, fmean(self.log_probabilities)


class Windows(NamedTuple):
    heard: Tensor
    """The encoder's output."""
    prefixes: Tensor
    latest_first: list[int] | None = None
    """The latest timestamp with which each may begin. None: there are no timestamps."""

    def only(self, rows: list[int]) -> "Windows":
        limits = self.latest_first and [self.latest_first[row] for row in rows]
        return Windows(self.heard[rows], self.prefixes[rows], limits)


def lift_limit(model: Whisper) -> None:
    """A folder's own limit, such as the 225 that Trainer leaves, then ends only a loop."""
    generation, room = model.generation_config, model.config.max_target_positions
    if (own := generation.max_new_tokens or generation.max_length or room) < room:
        generation.max_loop_length = own
    generation.max_length, generation.max_new_tokens = room, None


@dataclass(frozen=True)
class Generator:
    model: Whisper
    vocabulary: Vocabulary
    max_tokens: int | None = None
    retries: int = 0
    prompt: Sequence[int] = ()
    must_write: bool = False
    """Where speech was found, silence is judged from more than the model's first token."""
    beams: int = 1
    stops_early: bool = False

    @property
    def needs_generate(self) -> bool:
        bias = self.vocabulary.bias_against_nothing
        return needs_generate(self.model.generation_config, self.beams, sequence_bias=bias)

    def encode(self, features: Tensor) -> Tensor:
        return encode(self.model, features)

    def detect_language(self, heard: Tensor) -> Tensor:
        return self.model.detect_language(encoder_outputs=BaseModelOutput(heard))

    def write(self, windows: Windows, crossed: Cache | None = None) -> list[Answer]:
        """No row's answer depends on the rows beside it.

        `crossed` is the cross-attention's cache for these windows, if there is one. It is used up.
        """
        if windows.latest_first and (timed := self.vocabulary.with_timestamps()) != self.vocabulary:
            return replace(self, vocabulary=timed).write(windows, crossed)
        if self.needs_generate:
            answers = self._decode(windows, _as_in(self._generate(windows)), crossed)
        elif self.beams > 1:
            answers = self._search(windows, crossed)
        else:
            answers = self._decode(windows, likeliest, crossed)
        for attempt in range(1, self.retries + 1):
            again = [at for at, answer in enumerate(answers) if _needs_retry(answer, attempt)]
            if not again:
                break
            sampled = self._decode(windows.only(again), _sampling(attempt / (self.retries + 1)))
            for at, answer in zip(again, sampled, strict=True):
                if answer.warning is None and answer.merit > answers[at].merit:
                    answers[at] = answer
        return answers

    def listen(self, heard: Tensor, crossed: Cache | None = None) -> tuple[Tensor, Any]:
        """The probabilities of the token after the start token, and the cache up to there."""
        before = heard.new_tensor([self._before] * len(heard), dtype=torch.long)
        crossed = cross_attention_cache(self.model, heard) if crossed is None else crossed
        cache = EncoderDecoderCache(DynamicCache(), crossed)
        # Without the head, which would give logits for each token of a prompt.
        read = self.model.model(
            encoder_outputs=(heard,), decoder_input_ids=before, cache=cache, use_cache=True
        )
        return self.model.proj_out(read.last_hidden_state[:, -1]).float().softmax(1), read.cache

    def _open(self, windows: Windows, crossed: Cache | None) -> tuple[list[float], Tensor, Any]:
        """Each row's probability of no speech, what is still to be read, and the cache."""
        prefixes, (first, cache) = self._prefixes(windows), self.listen(windows.heard, crossed)
        if not prefixes.shape[1]:  # nothing follows the start token of an English model
            prefixes, cache = prefixes.new_tensor([self._before] * len(prefixes)), None
        return first[:, self.vocabulary.no_speech].tolist(), prefixes, cache

    def _decode(
        self, windows: Windows, choose: Choose, crossed: Cache | None = None
    ) -> list[Answer]:
        no_speech, prefixes, cache = self._open(windows, crossed)
        room, most = self._limits(windows)
        scores: list[list[float]] = [[] for _ in prefixes]

        def pick(logits: Tensor, rows: list[int], written: list[list[int]]) -> Tensor:
            self._bias(logits := logits.float(), windows, written)
            self._restrict(logits, windows, rows, written)
            tokens = choose(logits, rows, written)
            chosen = logits.gather(1, tokens)[:, 0] - logits.logsumexp(1)
            for row, score in zip(rows, chosen.tolist(), strict=True):
                scores[row].append(score)
            return tokens

        def is_over(_: int, row: list[int]) -> bool:
            return self._is_over(row, most)

        rows = decode_greedily(self.model, windows.heard, None, prefixes, is_over, pick, cache)
        return [
            Answer(row, own, silent, self._why_cut(row, room))
            for row, own, silent in zip(rows, scores, no_speech, strict=True)
        ]

    def _search(self, windows: Windows, crossed: Cache | None) -> list[Answer]:
        """A loop is very likely, token for token, so it wins only where every beam loops."""
        no_speech, prefixes, cache = self._open(windows, crossed)
        room, most = self._limits(windows)

        def restrict(scores: Tensor, rows: list[int], written: list[list[int]]) -> None:
            self._bias(scores, windows, written)
            self._restrict(scores, windows, rows, written)

        is_over = partial(self._is_over, most=most)
        found = search_beams(
            self.model,
            windows.heard,
            prefixes,
            self.beams,
            restrict,
            is_over,
            cache,
            self.stops_early,
        )
        answers = (
            [Answer(row, own, silent, self._why_cut(row, room)) for row, own, *_ in beams]
            for beams, silent in zip(found, no_speech, strict=True)
        )
        return [min(own, key=lambda answer: answer.warning == LOOPED) for own in answers]

    def _generate(self, windows: Windows) -> list[list[int]]:
        """With whatever else the model's folder asks of `generate`, such as a penalty."""
        prefixes, beams = self._prefixes(windows), self.beams
        given = torch.cat([prefixes.new_tensor([self._before] * len(prefixes)), prefixes], 1)

        def restrict(rows: Tensor, logits: Tensor) -> Tensor:
            owners = [at // beams for at in range(len(rows))]
            self._restrict(logits, windows, owners, rows[:, given.shape[1] :].tolist())
            return logits

        def stops(rows: Tensor, *_: Any, **__: Any) -> Tensor:
            written = rows[:, given.shape[1] :].tolist()
            return rows.new_tensor(list(map(self._has_looped_enough, written))).bool()

        found = GenerationMixin.generate(  # Whisper's own would encode the window again
            self.model,
            encoder_outputs=BaseModelOutput(windows.heard),
            decoder_input_ids=given,
            logits_processor=LogitsProcessorList([restrict]),
            stopping_criteria=StoppingCriteriaList([stops]),
            max_length=given.shape[1] + self._limits(windows)[1],
            num_beams=beams,
            do_sample=False,
            num_return_sequences=1,
            return_dict_in_generate=False,
        )
        return [[*row, self.vocabulary.end] for row in found[:, given.shape[1] :].tolist()]

    def _bias(self, logits: Tensor, windows: Windows, written: list[list[int]]) -> None:
        """What a tuned model's folder has `generate` do to its first token."""
        ((_, bias),) = ours = self.vocabulary.bias_against_nothing
        is_first = not (written[0] or windows.latest_first)
        if is_first and self.model.generation_config.sequence_bias == ours:
            logits[:, self.vocabulary.end] += bias

    def _restrict(
        self, logits: Tensor, windows: Windows, rows: list[int], written: list[list[int]]
    ) -> None:
        if windows.latest_first:
            self._rules.apply(logits, written, [windows.latest_first[row] for row in rows])
        if self.must_write and len(written[0]) == bool(windows.latest_first):
            logits[:, self.vocabulary.end] = -torch.inf

    @cached_property
    def _rules(self) -> TimestampRules:
        return TimestampRules(self.vocabulary, self.model.config.vocab_size, self.model.device)

    @property
    def _before(self) -> list[int]:
        return self.vocabulary.opening(self.prompt)

    def _prefixes(self, windows: Windows) -> Tensor:
        if windows.latest_first:
            return windows.prefixes
        return nn.functional.pad(windows.prefixes, (0, 1), value=self.vocabulary.no_timestamps)

    def _limits(self, windows: Windows) -> tuple[int, int]:
        """The tokens that the decoder has room for, and the most that are written."""
        given = len(self._before) + self._prefixes(windows).shape[1]
        room = self.model.config.max_target_positions - given
        return room, min(self.max_tokens or room, room)

    def _is_over(self, tokens: list[int], most: int) -> bool:
        has_ended = tokens[-1] == self.vocabulary.end
        return has_ended or len(tokens) >= most or self._has_looped_enough(tokens)

    def _has_looped_enough(self, tokens: list[int]) -> bool:
        saved = getattr(self.model.generation_config, "max_loop_length", None)
        length = min(saved or _SHORTEST_LOOP, _SHORTEST_LOOP) if self.retries else saved
        if not length or len(tokens) < length or (self.max_tokens and not self.retries):
            return False
        return ends_in_a_loop(self._text(tokens), min(length, _SHORTEST_LOOP))

    def _why_cut(self, tokens: list[int], room: int) -> str | None:
        if tokens[-1] == self.vocabulary.end:
            return None
        if self._has_looped_enough(tokens) or ends_in_a_loop(self._text(tokens), _SHORTEST_LOOP):
            return LOOPED
        return FULL if len(tokens) == room else cut_at_a_limit(is_set=True)

    def _text(self, tokens: list[int]) -> list[int]:
        """Without timestamps, which differ in each round of a loop."""
        return list(filter(self.vocabulary.is_text, tokens))


def _needs_retry(answer: Answer, attempt: int) -> bool:
    """Sampling seldom beats an unsure answer, and one that is about silence will be dropped."""
    if answer.is_unsure and answer.no_speech > NO_SPEECH:
        return False
    return answer.warning == LOOPED or (attempt == 1 and answer.is_unsure and not answer.warning)


def _as_in(found: list[list[int]]) -> Choose:
    """Follows a search's answers, to score their tokens."""
    return lambda logits, rows, written: logits.new_tensor(
        [[found[row][len(written[0])]] for row in rows], dtype=torch.long
    )


def _sampling(temperature: float) -> Choose:
    """By the Gumbel trick, with seeded noise that all rows share."""
    random = torch.Generator().manual_seed(round(1000 * temperature))

    def choose(logits: Tensor, *_: Any) -> Tensor:
        noise = -torch.empty(logits.shape[1]).exponential_(generator=random).clamp(1e-20).log()
        return likeliest(logits / temperature + noise.to(logits.device))

    return choose
