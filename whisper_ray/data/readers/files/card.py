"""Picks a config's files in a Hugging Face dataset, by the YAML at the top of its README.md."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import yaml

from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.locations import Location, read_range

LARGEST_BYTES = 2**22
MOST_VALUES = 500_000  # with each alias counted as what it stands for
DEEPEST = 32


def files_of_config(
    folder: Location, names: list[str], config: str | None, splits: Sequence[str]
) -> tuple[list[str], bool]:
    """Those of `names` in the config, and whether the card has picked one of `splits` too."""
    configs = _configs(folder / "README.md") if "README.md" in names else {}
    if not configs:
        chosen = [name for name in names if not config or config in name.split("/")]
        if not chosen and config:
            raise UserError(f"{folder} has no folder for data.config={config}. Check the name.")
        return chosen, False
    # Its own `resolve_pattern` would list the folder again, and not through our credentials.
    from datasets.data_files import sanitize_patterns
    from datasets.utils.metadata import MetadataConfigs

    try:
        name = config or MetadataConfigs(configs).get_default_config_name() or ""
        if name not in configs:
            raise UserError(
                f"{folder} has several configs, or none named {name!r}."
                f"{did_you_mean(name, configs)} "
                f"Set data.config to one of {', '.join(list(configs)[:200])}."
            )
        by_split = sanitize_patterns(configs[name].get("data_files") or {})
    except (ValueError, TypeError) as error:
        raise UserError(f"{folder}: its README.md's configs are not valid. {error}") from None
    patterns = {split.lower(): listed for split, listed in by_split.items()}
    wanted = next((patterns[split] for split in splits if split in patterns), None)
    globs = wanted or [pattern for listed in patterns.values() for pattern in listed] or ["*"]
    inside = str(configs[name].get("data_dir") or "")
    globs = [posixpath.normpath(posixpath.join(inside, str(g))).replace("**/", "*") for g in globs]
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)], bool(wanted)


def _configs(readme: Location) -> dict[str, dict[str, Any]]:
    """By name. Empty for a README of another kind."""
    from huggingface_hub import DatasetCard

    text = read_range(readme, 0, LARGEST_BYTES + 16).decode("utf-8-sig", "replace")
    start, _, rest = text.replace("\r\n", "\n").partition("\n")
    header, end, _ = rest.partition("\n---")
    if start != "---":
        return {}
    if not end and len(text.encode()) > LARGEST_BYTES:
        raise _past(readme, f"{LARGEST_BYTES:,} bytes")
    try:
        _refuse_excess(readme, header)
        listed = DatasetCard(f"---\n{header}\n---\n").data["configs"] if end else []
        return {str(config["config_name"]): config for config in listed}
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and meets its own limit first
            raise _past(readme, f"{DEEPEST} levels deep") from None
        return {}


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
