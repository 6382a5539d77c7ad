"""When an answer is ended before the model ends it, and what the user is then told."""

from collections.abc import Sequence
from typing import NamedTuple

LOOPED = "The model went round in a loop, so its answer was ended there."

_ROUNDS = 4  # that make a loop
_FEWEST_TEXT_TOKENS, _SHORTEST_LOOP = 1024, 128


class Limit(NamedTuple):
    """Of one row of text. A T5 has none of its own, and would go on looping for ever."""

    tokens: int
    loop: int | None
    """So many tokens that only repeat are a loop. None: loops run to the limit."""

    @classmethod
    def of(cls, source: int, longest_target: int, saved: int, setting: int | None) -> "Limit":
        """From the lengths of the row's source and of the model's longest training target."""
        if setting:
            return cls(setting, None)
        plausible = 2 * max(source, longest_target)
        return cls(max(plausible, saved, _FEWEST_TEXT_TOKENS), max(plausible, _SHORTEST_LOOP))

    def warning(self, written: Sequence[int]) -> str | None:
        """Why an answer that has not ended must stop here, if it must."""
        if self.loop and ends_in_a_loop(written, self.loop):
            return LOOPED
        return cut_at_a_limit(is_set=not self.loop) if len(written) >= self.tokens else None


def cut_at_a_limit(is_set: bool) -> str:
    limit = "eval.max_tokens. Raise that" if is_set else "the default limit. Set eval.max_tokens"
    return f"The answer was cut at {limit} to get the rest."


def ends_in_a_loop(tokens: Sequence[int], at_least: int) -> bool:
    for period in range(1, len(tokens) // _ROUNDS + 1) if len(tokens) >= at_least else ():
        if tokens[-1] == tokens[-1 - period]:
            tail = tokens[-max(at_least, _ROUNDS * period) :]
            if tail[period:] == tail[:-period]:
                return True
    return False
