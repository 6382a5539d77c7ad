"""Counts a text corpus's tokens: for grouping by length, and to say what is cut or unknown."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from whisper_ray.data.index import Index, build_index
from whisper_ray.data.rows import Pair, Record
from whisper_ray.data.types import Example, OnRows
from whisper_ray.locations import Location
from whisper_ray.tasks.text.lost_characters import LostCharacters
from whisper_ray.tasks.tokenizer import ByteTokenizer, FastTokenizer

_SIDES = ("source", "target")
_WORTH_A_NOTE = 0.01  # of tokens unknown
_COUNTED_AT_ONCE = 2**11  # rows


@dataclass(frozen=True)
class PairTokenizer:
    tokenizer: FastTokenizer | ByteTokenizer
    prefix: str
    limits: dict[str, int]  # by side, with the end token
    end: int

    def texts(self, examples: list[Example], side: str) -> list[str]:
        """Of several relevant ids, the first is the target."""
        texts = (e[side][0] if isinstance(e[side], list) else e[side] for e in examples)
        prefix = self.prefix if side == "source" else ""
        return [prefix + text for text in texts]

    def whole(self, examples: list[Example], side: str) -> list[list[int]]:
        """Uncut, and without the end token."""
        return self.tokenizer.encode(self.texts(examples, side))

    def count_uses(self, index: Index) -> np.ndarray:
        """Of each token, on both sides of a corpus."""
        uses: Counter[int] = Counter()
        for rows in index.table.select(list(_SIDES)).to_batches(_COUNTED_AT_ONCE):
            for side in _SIDES:
                uses.update(chain.from_iterable(self.whole(rows.to_pylist(), side)))
        return np.bincount(list(uses), list(uses.values()))

    def sources(self, examples: list[Example]) -> list[list[int]]:
        room = self.limits["source"] - 1
        return [[*tokens[:room], self.end] for tokens in self.whole(examples, "source")]

    def targets(self, examples: list[Example]) -> list[list[int]]:
        # A cut target loses its end token: it would teach the model to stop in mid-sentence.
        room = self.limits["target"]
        return [[*tokens, self.end][:room] for tokens in self.whole(examples, "target")]


def measure_corpus(
    path: Location,
    records: Iterable[Record],
    pair_tokenizer: PairTokenizer,
    limits: dict[str, int],
    exact_sides: tuple[str, ...],
    max_unknown: float,
    on_rows: OnRows,
) -> Index:
    """Adds `length` and `target_length` as training cuts them, and `read_length` as `limits` do.

    In `exact_sides`, it counts the characters that the tokenizer loses.
    """
    losses = {side: LostCharacters(side) for side in exact_sides}
    unknown_token = pair_tokenizer.tokenizer.token_id("<unk>")
    tokens: Counter[str] = Counter()
    unknown: Counter[str] = Counter()
    cut: Counter[str] = Counter()
    first_unknown: dict[str, int] = {}

    def measure(pairs: list[Pair]) -> Iterator[Example]:
        examples = [pair.example() for pair in pairs]
        encoded = {side: pair_tokenizer.whole(examples, side) for side in _SIDES}
        for side, lost in losses.items():
            decoded = pair_tokenizer.tokenizer.decode(encoded[side])
            lost.count(examples, pair_tokenizer.texts(examples, side), decoded)
        for example, *both in zip(examples, *encoded.values(), strict=True):
            lengths = []
            for side, ids in zip(_SIDES, both, strict=True):
                tokens[side] += len(ids)
                if unknown_token in ids:
                    unknown[side] += sum(token == unknown_token for token in ids)
                    first_unknown.setdefault(side, example["line"])
                cut[side] += len(ids) >= limits[side]
                lengths.append(min(len(ids) + 1, pair_tokenizer.limits[side]))
            read = min(len(both[0]) + 1, limits["source"])
            yield example | {"length": lengths[0], "target_length": lengths[1], "read_length": read}

    index = build_index(path, records, measure, on_rows)
    shares = {side: unknown[side] / max(tokens[side], 1) for side in _SIDES}
    notes, problems = [], []
    for side in _SIDES:
        if cut[side]:
            notes.append(
                f"{cut[side]:,} of {len(index):,} {side}s are cut at "
                f"text.max_{side}_tokens={limits[side]}."
            )
        if shares[side] > min(_WORTH_A_NOTE, max_unknown):
            finding = (
                f"{path}, from line {first_unknown[side]}: {shares[side]:.0%} of the {side} tokens "
                "are unknown. The model's vocabulary cannot spell them, so it cannot "
                f"{'read' if side == 'source' else 'write'} them."
            )
            remedy = "Use a model that can, such as google/mt5-small, or raise text.max_unknown."
            if shares[side] > max_unknown:
                problems.append(f"{finding}\n{remedy}")
            else:
                notes.append(finding)
    notes += [lost.describe(path, len(index)) for lost in losses.values() if lost.rows]
    facts: dict[str, Any] = {
        "truncated": {side: cut[side] for side in _SIDES},
        "unknown_share": shares,
        "lost_characters": {side: dict(lost.characters) for side, lost in losses.items()},
    }
    return replace(index, facts=facts, notes=index.notes + notes, problems=problems)
