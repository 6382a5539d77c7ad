"""Finds the characters that a tokenizer does not give back. Most leave no unknown token."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from whisper_ray.data.types import Example
from whisper_ray.locations import Location

_NAMED = 5
_NAMES = {"\n": "line break", "\r": "carriage return", "\t": "tab", " ": "extra space"}


@dataclass
class LostCharacters:
    side: str
    rows: int = 0
    first_line: int = 0
    characters: Counter[str] = field(default_factory=Counter)
    """The rows that lose each."""

    def count(self, examples: list[Example], texts: list[str], decoded: list[str]) -> None:
        for example, text, back in zip(examples, texts, decoded, strict=True):
            if text != back and (lost := self._lost(text, back.replace("<unk>", ""))):
                self.rows, self.first_line = self.rows + 1, self.first_line or example["line"]
                self.characters.update(lost)

    def _lost(self, text: str, back: str) -> list[str]:
        before, after = (Counter(unicodedata.normalize("NFC", t.strip())) for t in (text, back))
        # How a source's words are spaced tells the model nothing.
        spaces = (char for char in before if unicodedata.category(char) == "Zs")
        ignored = set(spaces) if self.side == "source" else set()
        return [char for char in before - after if char not in ignored]

    def describe(self, path: Location, rows: int) -> str:
        named = [f"{_name(char)} in {n:,}" for char, n in self.characters.most_common(_NAMED)]
        if others := len(self.characters) - len(named):
            named.append(f"and {others:,} more")
        return (
            f"{path}, from line {self.first_line}: {self.rows:,} of {rows:,} {self.side}s hold "
            f"characters that the tokenizer drops or changes: {', '.join(named)}. The model cannot "
            f"{'read' if self.side == 'source' else 'write'} them. If they matter, replace them "
            "with text that it can spell, or use a model that reads bytes, such as ByT5."
        )


def _name(char: str) -> str:
    return f"{char!r} ({_NAMES.get(char) or unicodedata.name(char, 'unnamed').lower()})"
