"""Compares a prediction with its target word by word."""

import re
from collections import Counter
from collections.abc import Iterable

from rapidfuzz.distance import Levenshtein

Words = list[str]

# Something said four times over, or a few letters said twelve times.
_LOOP = re.compile(r"(.{4,100}?)\1{3}|(.{1,3}?)\2{11}")
_INVENTED_WORDS = 5


def fault_of(target: Words, written: Words, is_literal: bool) -> str | None:
    """Whether the model went round in a loop, or wrote words that have no source."""
    if _LOOP.search(" ".join(written) + " ") and not _LOOP.search(" ".join(target) + " "):
        return "looping"
    if written and not target:
        return "invented"
    if not is_literal:
        return "invented" if len(written) >= 2 * len(target) + _INVENTED_WORDS else None
    extra = (len(new) - len(old) for same, old, new in stretches(target, written) if not same)
    return "invented" if max(extra, default=0) >= _INVENTED_WORDS else None


def stretches(target: Words, written: Words) -> list[tuple[bool, Words, Words]]:
    """The two side by side, in stretches that agree and stretches that do not."""
    found: list[tuple[bool, Words, Words]] = []
    for edit in Levenshtein.opcodes(target, written):
        if edit.tag == "equal" or not found or found[-1][0]:
            found.append((edit.tag == "equal", [], []))
        found[-1][1].extend(target[edit.src_start : edit.src_end])
        found[-1][2].extend(written[edit.dest_start : edit.dest_end])
    return found


def confusions(pairs: Iterable[tuple[Words, Words]], most: int) -> list[tuple[str, str, int]]:
    """What was meant, what was written in its place, and in how many rows. Either may be empty."""
    counts: Counter[tuple[str, str]] = Counter()
    for target, written in pairs:
        found: list[tuple[str, str]] = []
        for _, old, new in (part for part in stretches(target, written) if not part[0]):
            if len(old) == len(new):
                found += zip(old, new, strict=True)
            elif len(old) + len(new) <= 3:
                found.append((" ".join(old), " ".join(new)))
        counts.update(dict.fromkeys(found, 1))
    return [(old, new, count) for (old, new), count in counts.most_common(most)]
