"""Beam search at little more than the cost of greedy decoding. It finds what `generate` finds.

`generate` gives each beam a copy of the window's keys and values, and reorders them at each token.
Here a window's beams lie side by side in one row, and a mask lets each see its own past alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import WhisperForConditionalGeneration as Whisper

from whisper_ray.tasks.greedy import drop_rows, suppress

Restrict = Callable[[Tensor, list[int], list[list[int]]], None]
"""Rules tokens out, in place. It is given each line's row, and what that line has written."""


class Beam(NamedTuple):
    tokens: list[int]
    log_probabilities: list[float]
    """Among the tokens that were allowed."""
    total: float
    """Among all tokens, which is how `generate` ranks them."""
    parent: int = 0

    @property
    def mean(self) -> float:
        return self.total / len(self.tokens)


@dataclass
class _Search:
    """Of one window."""

    row: int
    width: int
    stops_early: bool
    going: list[Beam] = field(default_factory=lambda: [Beam([], [], 0.0)])
    ended: list[Beam] = field(default_factory=list)

    def advance(self, candidates: list[Beam], is_over: Callable[[list[int]], bool]) -> None:
        """They come best first."""
        marked = [(beam, is_over(beam.tokens)) for beam in candidates if beam.total != -inf]
        self.ended += [beam for beam, has_ended in marked[: self.width] if has_ended]
        self.ended = sorted(self.ended, key=lambda beam: -beam.mean)[: self.width]
        self.going = [beam for beam, has_ended in marked if not has_ended][: self.width]
        if len(self.ended) == self.width and self.going[:1] and not self._may_gain():
            self.going = []
        # Where the rules leave too few, lines that can never win keep the rows alike.
        spare = [beam._replace(total=-inf) for beam in self.going[:1]]
        self.going += spare * (self.width - len(self.going))

    def _may_gain(self) -> bool:
        return not self.stops_early and self.going[0].mean > self.ended[-1].mean


def search_beams(
    model: Whisper,
    heard: Tensor,
    prompts: Tensor,
    width: int,
    restrict: Restrict,
    is_over: Callable[[list[int]], bool],
    cache: Any = None,
    stops_early: bool = False,
) -> list[list[Beam]]:
    """Each row's answers, best first. A `cache` holds what the decoder read before `prompts`.

    A search that `stops_early` ends once `width` beams have, as OpenAI's does. That of `generate`
    goes on while any beam's mean is higher than theirs, and a loop's mean rises for ever.
    """
    going = searches = [_Search(row, width, stops_early) for row in range(len(prompts))]
    output = model(encoder_outputs=(heard,), decoder_input_ids=prompts, cache=cache, use_cache=True)
    logits, cache = output.logits[:, -1:], output.cache
    place = cache.get_seq_length()
    seen = prompts.new_ones((len(prompts), 1, place), dtype=torch.bool)
    itself = torch.eye(width, dtype=torch.bool, device=prompts.device)
    while True:
        for search, found in zip(going, _candidates(model, logits, going, restrict), strict=True):
            search.advance(found, is_over)
        if not (order := [at for at, search in enumerate(going) if search.going]):
            return [search.ended for search in searches]
        if len(order) < len(going):
            order = drop_rows(cache, order)
            going = [going[at] for at in order]
        steps = [[(beam.parent, beam.tokens[-1]) for beam in search.going] for search in going]
        parents, tokens = prompts.new_tensor(steps).unbind(2)
        pasts = seen[prompts.new_tensor(order)[:, None], parents]
        seen = torch.cat([pasts, itself.expand(len(going), -1, -1)], 2)
        logits = model(
            encoder_outputs=(heard[: len(going)],),  # only its shape is read: the cache has it
            decoder_input_ids=tokens,
            decoder_position_ids=torch.full_like(tokens, place),
            decoder_attention_mask=seen[:, None],
            cache=cache,
            use_cache=True,
        ).logits
        place += 1


def _candidates(
    model: Whisper, logits: Tensor, searches: list[_Search], restrict: Restrict
) -> list[list[Beam]]:
    """Twice the width for each, so that enough go on even if every beam could end here."""
    lines = [(search.row, beam) for search in searches for beam in search.going]
    scores, count = logits.flatten(0, 1).float().log_softmax(1), 2 * searches[0].width
    suppress(scores, model.generation_config, is_first=not lines[0][1].tokens)
    restrict(scores, [row for row, _ in lines], [beam.tokens for _, beam in lines])
    best, tokens = scores.topk(count)
    allowed = best - scores.logsumexp(1, keepdim=True)
    totals = best + scores.new_tensor([beam.total for _, beam in lines])[:, None]
    totals, chosen = totals.view(len(searches), -1).topk(count)
    picked = (part.view(len(searches), -1).gather(1, chosen) for part in (tokens, allowed))
    columns = (part.tolist() for part in (chosen // count, *picked, totals))
    return [
        [
            Beam([*past.tokens, token], [*past.log_probabilities, score], total, parent)
            for parent, token, score, total in zip(*found, strict=True)
            for past in [search.going[parent]]
        ]
        for search, *found in zip(searches, *columns, strict=True)
    ]
