"""How large settings may be, as YAML or as Python's values. Past a limit, nothing is expanded."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import yaml

from whisper_ray.errors import UserError

MOST_CHARACTERS = 4 * 2**20
MOST_VALUES = 100_000
MOST_LEVELS = 32


@dataclass
class _Size:
    """Of a value and all that it holds, with each alias written out."""

    values: int = 1
    characters: int = 0
    levels: int = 0

    def add(self, part: "_Size") -> None:
        self.values += part.values
        self.characters += part.characters
        self.levels = max(self.levels, part.levels + 1)

    def require_within_limits(self, what: object) -> None:
        if self.levels > MOST_LEVELS:
            raise UserError(
                f"{what} is nested too deeply, or holds itself. The limit is {MOST_LEVELS} levels. "
                "Make it flatter."
            )
        if self.values > MOST_VALUES or self.characters > MOST_CHARACTERS:
            raise UserError(
                f"{what} is too large. The limits are {MOST_VALUES:,} values and "
                f"{MOST_CHARACTERS // 2**20} MiB, with every alias written out. Make it smaller."
            )


def read_yaml(text: str | bytes, what: object, typed: bool = False) -> Any:
    """Every scalar is a string, unless `typed`. Bad syntax raises `yaml.YAMLError`."""
    _measure_yaml(text, what)
    return yaml.load(text, yaml.CSafeLoader if typed else yaml.CBaseLoader)


def compose_yaml(text: str | bytes, what: object) -> yaml.Node | None:
    """As `read_yaml`, but as nodes, which know their lines."""
    _measure_yaml(text, what)
    return yaml.compose(text, yaml.CBaseLoader)


def require_small(value: Any, what: object) -> None:
    """For Python's own values. What is held twice counts twice."""
    total = _Size(values=0)

    def measure(item: Any, level: int) -> None:
        is_text = isinstance(item, str | bytes)
        total.add(_Size(1, len(item) if is_text else 0, level - 1))
        total.require_within_limits(what)
        if isinstance(item, Collection) and not is_text and getattr(item, "shape", None) != ():
            for part in chain(item, item.values()) if isinstance(item, Mapping) else item:
                measure(part, level + 1)

    measure(value, 0)


def _measure_yaml(text: str | bytes, what: object) -> None:
    """From the parser's events, which come without recursion and name each alias once."""
    _Size(characters=len(text)).require_within_limits(what)
    total, anchors = _Size(values=0), dict[str | None, _Size]()
    unclosed: list[tuple[str | None, _Size]] = [(None, _Size())]
    for event in _events(text, what):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = _Size(levels=MOST_LEVELS + 1)  # for an alias within itself
            unclosed.append((event.anchor, _Size()))
            size = _Size()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size = unclosed.pop()
            anchors[anchor] = size
            unclosed[-1][1].add(size)
            continue
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = _Size(characters=len(event.value))
            unclosed[-1][1].add(size)
        elif isinstance(event, yaml.AliasEvent):
            unclosed[-1][1].add(size := anchors.get(event.anchor, _Size()))
        else:
            continue
        total.add(_Size(size.values, size.characters, size.levels + len(unclosed) - 2))
        total.require_within_limits(what)


def _events(text: str | bytes, what: object) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit of its own
            _Size(levels=MOST_LEVELS + 1).require_within_limits(what)
        raise
