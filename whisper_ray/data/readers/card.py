"""The YAML at the top of a dataset's README.md."""

from typing import Any

import yaml

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, read_range

LARGEST_BYTES = 2**22
MOST_VALUES = 500_000  # with each alias counted as what it stands for
DEEPEST = 32


def read_card(readme: Location) -> Any:
    """None, if it has no YAML that can be read."""
    text = read_range(readme, 0, LARGEST_BYTES + 16).decode("utf-8-sig", "replace")
    start, _, rest = text.replace("\r\n", "\n").partition("\n")
    card, end, _ = rest.partition("\n---")
    if start != "---":
        return None
    if not end and len(text.encode()) > LARGEST_BYTES:
        raise _past(readme, f"{LARGEST_BYTES:,} bytes")
    try:
        _refuse_excess(readme, card)
        return yaml.load(card, yaml.CBaseLoader) if end else None
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and meets its own limit first
            raise _past(readme, f"{DEEPEST} levels deep") from None
        return None


def _refuse_excess(readme: Location, card: str) -> None:
    """From the parser's events, before anything is built."""
    values, unclosed = 0, list[tuple[str | None, int]]()
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(card, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
            continue
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > DEEPEST:
            raise _past(readme, f"{DEEPEST} levels deep")
        if values > MOST_VALUES:
            raise _past(readme, f"{MOST_VALUES:,} values, with its aliases")


def _past(readme: Location, limit: str) -> UserError:
    return UserError(
        f"{readme}: its YAML is over {limit}, which is the limit. "
        "Give the path of the data's own folder, or a pattern of its files."
    )
