"""Scores heard letters against written ones, by how a model mishears this very recording.

A model that hardly knows a language is wrong in regular ways, and once those are learnt its wrong
letters are evidence too. A score is the log of how much likelier the heard letters are if the text
was spoken than if it was not.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from rapidfuzz.distance import Levenshtein

UNHEARD = "\0"
"""Stands for a letter of speech that the model wrote nothing usable for. It matches any."""

_PRIOR_RIGHT, _PRIOR_GAP = 0.6, 0.12  # shares of letters, before anything is learnt
_PRIOR_LETTERS, _PRIOR_EACH = 100, 6  # the weight of those: for all letters, and for each
_WORST = -2.5  # errors come in runs, so a good model's must not cost more than this each
_SMOOTHING = 30  # letters, so that none of a short text seems very common


class Confusions:
    def __init__(self, heard: str, written: str, pairs: Iterable[tuple[str, str]] = ()) -> None:
        """From all the letters of each side, and from heard and written texts that match."""
        self._codes = {letter: code for code, letter in enumerate(sorted(set(written)))}
        self._heard = Counter(heard.replace(UNHEARD, ""))
        self._for: dict[str, Counter[str]] = defaultdict(Counter)
        self._totals = np.zeros(len(self._codes))
        counts: Counter[str] = Counter()
        for ours, theirs in (step for pair in pairs for step in _steps(*pair)):
            if ours != UNHEARD:
                counts["added" if not theirs else "lost" if not ours else str(ours == theirs)] += 1
            if ours and theirs and ours != UNHEARD:
                self._for[ours][theirs] += 1
                self._totals[self._codes[theirs]] += 1

        def share(count: float, of: float, prior: float) -> float:
            return (count + prior * _PRIOR_LETTERS) / (of + _PRIOR_LETTERS)

        self._right = share(counts["True"], counts["True"] + counts["False"], _PRIOR_RIGHT)
        added, lost = (share(counts[k], counts.total(), _PRIOR_GAP) for k in ("added", "lost"))
        self.added, self.lost = (max(math.log(rate), _WORST) for rate in (added, lost))
        self._paired = math.log(1 - min(added + lost, 0.5))
        self._rows: dict[str, np.ndarray] = {UNHEARD: np.zeros(len(self._codes), np.float32)}

    def encode(self, written: str) -> np.ndarray:
        return np.fromiter(map(self._codes.__getitem__, written), np.int32, len(written))

    def against_each(self, heard: str) -> np.ndarray:
        """The score of one heard letter for each written one, by its code."""
        if heard not in self._rows:
            chance = (self._heard[heard] + 1) / (self._heard.total() + _SMOOTHING)
            expected = np.full(len(self._codes), _PRIOR_EACH * (1 - self._right) * chance)
            if heard in self._codes:
                expected[self._codes[heard]] += _PRIOR_EACH * self._right
            for written, count in self._for[heard].items():
                expected[self._codes[written]] += count
            odds = np.log(expected / (self._totals + _PRIOR_EACH) / chance) + self._paired
            self._rows[heard] = odds.clip(_WORST).astype(np.float32)
        return self._rows[heard]

    def extend(self, scores: np.ndarray, heard: str, written: np.ndarray) -> np.ndarray:
        """From the best score up to each of the written letters, to the same with these heard."""
        ramp = self.lost * np.arange(len(scores))
        scores = np.maximum.accumulate(scores - ramp) + ramp
        for letter in heard:
            paired = scores[:-1] + self.against_each(letter)[written]
            scores += self.added * (letter != UNHEARD)
            np.maximum(scores[1:], paired, out=scores[1:])
            scores = np.maximum.accumulate(scores - ramp) + ramp
        return scores

    def worst_run(self, heard: str, written: str) -> float:
        """The most that any stretch of the pair counts against it."""
        run = worst = 0.0
        for ours, theirs in _steps(heard, written):
            if ours and theirs:
                gain = float(self.against_each(ours)[self._codes[theirs]])
            else:
                gain = self.lost if theirs else self.added * (ours != UNHEARD)
            worst = max(worst, run := max(run - gain, 0))
        return worst

    def evidence(self, heard: str, written: str) -> float:
        start = np.append(0, np.full(len(written), -np.inf))
        return float(self.extend(start, heard, self.encode(written))[-1])


def _steps(heard: str, written: str) -> Iterator[tuple[str, str]]:
    """A letter of each, or of only one."""
    for run in Levenshtein.opcodes(heard, written):
        ours, theirs = heard[run.src_start : run.src_end], written[run.dest_start : run.dest_end]
        if run.tag in ("equal", "replace"):
            yield from zip(ours, theirs, strict=True)
        else:
            yield from ((letter, "") if ours else ("", letter) for letter in ours + theirs)
