"""Spells each document's id as the tokens that set it apart from the others.

A pretrained model can already copy a word, and must learn an arbitrary number from nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice, permutations, product

import numpy as np

Spelling = tuple[int, ...]

_CANDIDATES = 8  # of a document's most telling tokens


def spell_by_words(
    ids: Sequence[str],
    documents: Iterable[Sequence[int]],
    known: Mapping[str, Spelling],
    silent: set[int],
) -> list[Spelling]:
    """`documents` are their tokens. Those that are `known` keep their spelling.

    No spelling holds a `silent` token, and each is as short as it can be while it is unique.
    """
    counted = [np.unique(np.array(tokens, np.int32), return_counts=True) for tokens in documents]
    found_in = np.bincount(np.concatenate([tokens for tokens, _ in counted]), minlength=1)
    rarity = np.log((len(ids) + 1) / np.maximum(found_in, 1))
    telling = []
    for tokens, counts in counted:
        weights = (1 + np.log(counts)) * rarity[tokens] * ~np.isin(tokens, list(silent))
        best = np.argsort(-weights, kind="stable")[: min(_CANDIDATES, np.count_nonzero(weights))]
        telling.append((float(weights.max(initial=0)), tokens[best].tolist()))
    spare = list(islice((token for token in count() if token not in silent), _CANDIDATES))
    spellings = {name: known[name] for name in ids if name in known}
    taken = set(known.values())
    tried: dict[Spelling, Iterator[Spelling]] = {}  # copies of one text go on where the last ended
    for at in sorted(range(len(ids)), key=lambda at: -telling[at][0]):
        if ids[at] not in spellings:
            own = tuple(telling[at][1])
            choices = tried.get(own) or _choices(own, spare)
            spellings[ids[at]] = spelling = next(each for each in choices if each not in taken)
            taken.add(spelling)
            if len(spelling) > 2:
                tried[own] = choices
    return [spellings[name] for name in ids]


def _choices(own: Spelling, spare: list[int]) -> Iterator[Spelling]:
    for length in (1, 2, 3):
        yield from permutations(own, length)
    for length in count(1):
        yield from (own[:3] + rest for rest in product(spare, repeat=length))
