"""A verb's help and its shell completion, from the config's own descriptions."""

import re
from functools import reduce
from typing import Any, Literal, get_args, get_origin

from whisper_ray.config import Config
from whisper_ray.config.sources import KEYS
from whisper_ray.config.verbs import VERBS
from whisper_ray.exporting import FORMATS

_LINK = re.compile(r"\[([^]]*)\]\([^)]*\)")


def key_rows(verb: str) -> list[tuple[str, str]]:
    """Each main key, with its default, and what it means."""
    rows = []
    for key in VERBS[verb].main_keys:
        field = _field(key)
        default = "" if field.default is None or verb == "demo" else f"={field.default}".lower()
        rows.append((key + default, _LINK.sub(r"\1", field.description or "")))
    return rows


def other_keys(verb: str) -> str:
    known = VERBS[verb]
    others = (key for key in KEYS if known.has(key) and key not in known.main_keys)
    names = dict.fromkeys(re.sub(r"\..*", ".*", key) for key in others)
    return f"It also reads keys of {', '.join(names)}. docs/config.md has them all." * bool(names)


def completions(verb: str, begun: str) -> list[str]:
    """Keys, or a key's values. Where there are none, the shell offers files."""
    key, equals, _ = begun.partition("=")
    if not equals:
        return [f"{known}=" for known in KEYS if VERBS[verb].has(known) and known.startswith(key)]
    values = (
        list(FORMATS)
        if key == "export.format"
        else _choices(_field(key).annotation)
        if key in KEYS
        else []
    )
    return [word for value in values if (word := f"{key}={value}").startswith(begun)]


def _field(key: str) -> Any:
    *sections, name = key.split(".")
    owner: Any = Config
    return reduce(lambda at, part: at.model_fields[part].annotation, sections, owner).model_fields[
        name
    ]


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if annotation is bool:
        return ["true", "false"]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
