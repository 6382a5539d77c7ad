"""Writes Whisper's answers: in one pass for a clip, and in timed segments for anything longer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import StoppingCriteriaList
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.tasks.greedy import decode_greedily, is_greedy
from whisper_ray.tasks.limits import LOOPED, cut_at_a_limit, ends_in_a_loop
from whisper_ray.tasks.speech.renumbering import added_tokens_first
from whisper_ray.tasks.speech.vocabulary import Vocabulary

_SHORTEST_LOOP = 64  # tokens
_MOST_TOKENS_A_SECOND = 60  # quick speech, in a script that takes three tokens a letter
_RAN_ON = "The model wrote more than the clip can hold, until its decoder was full."
_FULL = (
    "Words are missing: a window held more tokens than Whisper's decoder does. "
    "Split the recording into shorter clips."
)


class Answer(NamedTuple):
    parts: list[tuple[float, float, list[int]]]
    """Each one's start and end, if it was timed, and the tokens of its text."""
    warning: str | None

    @property
    def tokens(self) -> list[int]:
        return [token for *_, tokens in self.parts for token in tokens]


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
    max_tokens: int | None

    def plain(
        self, features: Tensor, heard: Tensor, prompts: Tensor, samples: Tensor
    ) -> list[Answer]:
        """For clips of one window. `heard` is the encoder's output for their `features`."""
        if is_greedy(self.model.generation_config):
            answers = self._greedy(heard, prompts)
        else:
            answers = self._stock(self.vocabulary, features, prompts, return_timestamps=False)
        for at, answer in enumerate(answers):
            if answer.warning != _FULL:
                continue
            if len(answer.tokens) > _MOST_TOKENS_A_SECOND * samples[at] / SAMPLE_RATE:
                answers[at] = answer._replace(warning=_RAN_ON)
            else:  # with timestamps, it can go on from its last whole segment
                whole = prompts.new_ones(1, features.shape[-1])
                (again,) = self.timed(features[at, None], prompts[at, None], whole)
                answers[at] = max(answer, again, key=lambda each: len(each.tokens))
        return answers

    def timed(self, features: Tensor, prompts: Tensor, audible: Tensor) -> list[Answer]:
        generation = self.model.generation_config
        if len(features) > 1 and getattr(generation, "condition_on_prev_tokens", None):
            # `generate` would prompt a row only if the batch's first had something to go on from.
            rows = zip(features[:, None], prompts[:, None], audible[:, None], strict=True)
            return [answer for row in rows for answer in self.timed(*row)]
        options = {"attention_mask": audible, "return_timestamps": True}
        return self._stock(self.vocabulary.with_timestamps(), features, prompts, **options)

    def _greedy(self, heard: Tensor, prompts: Tensor) -> list[Answer]:
        vocabulary, end = self.vocabulary, self.vocabulary.end
        prompts = nn.functional.pad(prompts, (1, 0), value=vocabulary.start)
        prompts = nn.functional.pad(prompts, (0, 1), value=vocabulary.no_timestamps)
        room = self.model.config.max_target_positions - prompts.shape[1]
        most = min(self.max_tokens or room, room)

        def is_over(_: int, row: list[int]) -> bool:
            return row[-1] == end or len(row) >= most or self._has_looped_enough(row)

        rows = decode_greedily(self.model, heard, None, prompts, is_over)
        return [
            Answer(
                [(0.0, 0.0, list(filter(vocabulary.is_text, row)))],
                None if row[-1] == end else self._why_cut(row, len(row) == room),
            )
            for row in rows
        ]

    def _stock(
        self, vocabulary: Vocabulary, features: Tensor, prompts: Tensor, **options: Any
    ) -> list[Answer]:
        if languages := vocabulary.languages_of(prompts.tolist()):
            translates = int(prompts[0, 1]) == vocabulary.translate
            options |= {"language": languages, "task": "translate" if translates else "transcribe"}
        if self.max_tokens:
            options["max_length"] = self.max_tokens
        options["stopping_criteria"] = StoppingCriteriaList([self._stops])
        with added_tokens_first(self.model, vocabulary) as (usual, numbers):
            found = self.model.generate(
                features, return_segments=True, return_dict_in_generate=False, **options, **numbers
            )
        return [self._answer(vocabulary, segments, usual) for segments in found["segments"]]

    def _answer(self, vocabulary: Vocabulary, segments: list[Any], usual: Tensor) -> Answer:
        parts, warning = [], None
        for segment in segments:
            tokens = usual[segment["tokens"]].tolist()
            text = list(filter(vocabulary.is_text, tokens))
            parts.append((float(segment["start"]), float(segment["end"]), text))
            result = segment["result"]  # all that was written for its window, with the prompt
            window = (result["sequences"] if isinstance(result, dict) else result).tolist()
            # After two timestamps in a row, the next window goes on from there.
            goes_on = len(tokens) > 1 and all(map(vocabulary.is_timestamp, tokens[-2:]))
            written = window[: segment["idxs"][1]]
            if self._has_looped_enough(written):
                warning = warning or LOOPED
            elif len(written) == len(window) and not goes_on:
                is_full = len(window) == self.model.config.max_target_positions
                warning = warning or self._why_cut(tokens, is_full)
        return Answer(parts, warning)

    def _stops(self, rows: Tensor, *_: Any, **__: Any) -> Tensor:
        return rows.new_tensor(list(map(self._has_looped_enough, rows.tolist()))).bool()

    def _has_looped_enough(self, tokens: list[int]) -> bool:
        length = getattr(self.model.generation_config, "max_loop_length", None)
        if self.max_tokens or not length or len(tokens) < length:
            return False
        return ends_in_a_loop(tokens, min(length, _SHORTEST_LOOP))

    def _why_cut(self, tokens: list[int], is_full: bool) -> str:
        if self._has_looped_enough(tokens) or ends_in_a_loop(tokens, _SHORTEST_LOOP):
            return LOOPED
        return _FULL if is_full else cut_at_a_limit(is_set=True)
