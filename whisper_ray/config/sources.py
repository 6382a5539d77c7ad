"""Builds a `Config` from a YAML file, a mapping and `key=value` words, later ones winning."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from whisper_ray.config.data import Corpus
from whisper_ray.config.limits import MOST_CHARACTERS, compose_yaml, require_small
from whisper_ray.config.schema import Config, Range
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.redaction import bare_login, holds_secret, redact, without_secrets

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]

_UNSET = ("", "~", "null")
_SPACE = "tune.space"
_LISTS = ("eval.at", "data.drop_overlap")
_CORPORA = ("data.train", "data.eval", "data.input")
_LONGEST_SHOWN = 300  # characters of a key or a value; no key is nearly as long
_MOST_SEARCHED = 1000  # values, over all the lists of a space


class _Setting(NamedTuple):
    key: str
    value: Any
    origin: str = ""  # "file, line N: " where there is one


class UnknownKey(UserError):
    def __init__(self, key: str, origin: str) -> None:
        self._key, self._origin = _shown(key), origin
        super().__init__(self.explained(KEYS))

    def explained(self, known: list[str]) -> str:
        """With the nearest of these keys, such as those that one verb reads."""
        return self._origin + _explain_unknown(self._key, known)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"train": {"seed": 1}} as {"train.seed": 1}."""
    return dict(_leaves(settings, prefix))


def _leaves(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """{"train.seed": 1} as {"train": {"seed": 1}}."""
    sections: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return sections


def settings_of(config: Config) -> dict[str, Any]:
    """Every key's value. A corpus's defaults are left out: they would override those of `data`."""
    given = flatten(config.model_dump(include={"data"}, exclude_unset=True))
    return flatten(config.model_dump()) | {key: given[key] for key in _CORPORA if key in given}


KEYS = list(flatten(Config().model_dump()))
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}


def load_config(*sources: ConfigSource) -> Config:
    """Merges the sources in order. An unset value (`null`) restores a key, or a section."""
    settings: dict[str, _Setting] = {}
    space: dict[str, _Setting] = {}
    for setting in (setting for source in sources for setting in _read(source)):
        if len(setting.key) > _LONGEST_SHOWN or ":" in setting.key:
            raise UserError(setting.origin + _explain_unknown(setting.key))
        if setting.key in _SECTIONS and setting.value is None:
            settings = {k: s for k, s in settings.items() if not k.startswith(f"{setting.key}.")}
            space = {} if _SPACE.startswith(f"{setting.key}.") else space
        elif setting.key == _SPACE or setting.key.startswith(f"{_SPACE}."):
            _add_to_space(space, setting)
        elif (key := ".".join(setting.key.split(".")[:2])) in _CORPORA:
            settings[key] = _corpora(key, setting, settings.get(key))
        else:
            settings[setting.key] = _listed(setting) if setting.key in _LISTS else setting
    if space:
        settings[_SPACE] = _Setting(_SPACE, {key: _typed(s) for key, s in space.items()})
    return _validate(settings)


def _validate(settings: dict[str, _Setting]) -> Config:
    nested: dict[str, Any] = {}
    for key, value, origin in settings.values():
        if key not in KEYS:
            raise UnknownKey(key, origin)
        if value is not None:
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise UserError(_explain_invalid(error, settings)) from None


def _listed(setting: _Setting) -> _Setting:
    """On the command line, a list is `[1, 2]` or just `1,2`, and a mapping is `{a: 1}`."""
    key, value, origin = setting
    if not isinstance(value, str):
        return _Setting(key, value if isinstance(value, Iterable | None) else [value], origin)
    try:
        node = compose_yaml(value if value[:1] in "[{" else f"[{value}]", f"{origin}{key}")
    except (yaml.YAMLError, UnicodeError):
        raise UserError(
            f"{origin}{key}={_shown(value)}: write a list as [1, 2], and quote it for the shell."
        ) from None
    return _Setting(key, node and _plain(node), origin)


def _corpora(key: str, setting: _Setting, earlier: _Setting | None) -> _Setting:
    """A path, or a list of corpora. `data.train.split=x` changes the one that there is."""
    name, value, origin = setting.key.removeprefix(key).removeprefix("."), *setting[1:]
    if name:
        corpora = _each_a_mapping(earlier.value if earlier and earlier.value else [{}])
        if len(corpora) > 1:
            raise UserError(f"{origin}{key} has several corpora. Set {name} inside its list.")
        value = [corpora[0] | {name: value}]
    elif isinstance(value, str) and value.startswith(("[", "{")) and not os.path.exists(value):  # noqa: PTH110
        value = _listed(setting).value
    elif isinstance(value, str) and earlier and earlier.value:
        first, *others = _each_a_mapping(earlier.value)
        if "path" not in first and not others:  # its keys came before it
            value = [first | {"path": value}]
    if value is None or isinstance(value, str):
        return _Setting(key, value, origin)
    corpora = [{k: v for k, v in c.items() if v is not None} for c in _each_a_mapping(value)]
    for unknown in (
        name for corpus in corpora for name in corpus if name not in Corpus.model_fields
    ):
        hint = did_you_mean(_shown(unknown), Corpus.model_fields)
        raise UserError(f"{origin}{key}: {_shown(unknown)} is not a key of a corpus.{hint}")
    return _Setting(key, corpora, origin)


def _each_a_mapping(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list | tuple) else [value]
    corpora = (item if isinstance(item, Mapping) else {"path": item} for item in items)
    return [
        {str(k): os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in corpus.items()}
        for corpus in corpora
    ]


def _add_to_space(space: dict[str, _Setting], setting: _Setting) -> None:
    """However it was nested, each searched key ends with a list, or with a range's fields."""
    key, value, origin = setting
    name = key.removeprefix(_SPACE).removeprefix(".")
    searched, _, field = name.rpartition(".")
    is_field = field in Range.model_fields and searched
    if (known := searched if is_field else name) not in ("", *KEYS, *_SECTIONS):
        raise UserError(f"{origin}{_SPACE}: {_explain_unknown(known)}")
    if is_field:
        earlier = space[searched].value if searched in space else {}
        fields = (earlier if isinstance(earlier, dict) else {}) | {field: value}
        space[searched] = _Setting(searched, fields, origin)
    elif value is None:
        for known in [known for known in space if name in ("", known)]:
            del space[known]
    elif isinstance(value := _listed(setting).value, dict):
        space.pop(name, None)
        for inner, item in _leaves(value, f"{key}."):
            _add_to_space(space, _Setting(inner, item, origin))
    elif name:
        space[name] = _Setting(name, list(islice(value or (), _MOST_SEARCHED + 1)), origin)
        if sum(len(s.value) for s in space.values() if isinstance(s.value, list)) > _MOST_SEARCHED:
            raise UserError(
                f"{origin}{_SPACE} lists too many values. The limit is {_MOST_SEARCHED:,} in all. "
                f"Give {name} fewer, or a range."
            )
    else:
        raise UserError(f"{origin}{_SPACE} maps keys to values, as in train.batch_size: [8, 16].")


def _typed(dimension: _Setting) -> list[Any] | Range:
    """Each value is checked as the key itself would check it."""
    key, values, origin = dimension
    origin = f"{origin}{_SPACE}: "
    if key not in KEYS:
        raise UserError(origin + _explain_unknown(key))
    if isinstance(values, dict):
        try:
            return Range.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(
                f"{origin}{key}.{first['loc'][0]}: {first['msg'].lower()}. "
                "Write a range as {min: 1e-6, max: 1e-3, log: true}."
            ) from None
    configs = [_validate({key: _one_value(_Setting(key, value, origin))}) for value in values]
    if not configs:
        raise UserError(f"{origin}{key} has no values. Give it some, or remove it.")
    return [settings_of(config)[key] for config in configs]


def _one_value(setting: _Setting) -> _Setting:
    """Of a searched key. If that takes a list, one item may stand for a list of itself."""
    key, value, origin = setting
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if key in _CORPORA and not isinstance(value, str):
        return _corpora(key, setting, None)
    is_item = key in _LISTS and isinstance(value, str | int)
    return _Setting(key, [value] if is_item else value, origin)


def _read(source: ConfigSource) -> Iterator[_Setting]:
    if isinstance(source, Config):
        source = source.model_dump(exclude_unset=True)
    if isinstance(source, Mapping):
        require_small(source, "The config")
        for key, value in _leaves(source, ""):
            yield _Setting(key, os.fspath(value) if isinstance(value, os.PathLike) else value)
    elif re.match(r"[\w+.-]+:/", name := os.fspath(source)) and not os.path.isfile(name):  # noqa: PTH113
        raise UserError(
            f"{_shown(name)}: a config is read from a local file. Download it, and give its path."
        )
    elif isinstance(source, str) and "=" in source and not os.path.isfile(source):  # noqa: PTH113
        key, _, value = source.partition("=")
        require_small(value, _shown(key))
        yield _Setting(key.strip(), None if value in _UNSET else value)
    else:
        yield from _read_file(Path(source))


def _read_file(path: Path) -> Iterator[_Setting]:
    try:
        with path.open("rb") as file:
            root = compose_yaml(file.read(MOST_CHARACTERS + 1), path)
    except OSError as error:
        # It may be the rest of a password, which the shell split at a space.
        name = re.sub(r"^[^/]*@", "...@", _shown(path))
        raise UserError(
            f"{name}: {error.strerror}. Give a YAML file, or settings written as key=value."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: not valid YAML ({error.problem}). "
            "Indent with spaces, and quote a value that holds a colon."
        ) from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    if root is None:
        return
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} should hold lines of `key: value`, such as `model: NAME`.")
    seen: set[str] = set()
    for setting in _walk(root, path, prefix=""):
        if setting.key in seen:
            raise UserError(f"{setting.origin}{setting.key} is set twice. Remove one.")
        seen.add(setting.key)
        yield setting


def _walk(node: yaml.MappingNode, path: Path, prefix: str) -> Iterator[_Setting]:
    for name, value in node.value:
        key, origin = f"{prefix}{_plain(name)}", f"{path}, line {name.start_mark.line + 1}: "
        is_searched = key.startswith(_SPACE)
        if isinstance(value, yaml.MappingNode) and (is_searched or not prefix):
            yield from _walk(value, path, f"{key}.")
        elif key in _SECTIONS and value.value == "":
            continue  # a heading whose keys are commented out
        elif isinstance(value, yaml.ScalarNode) or is_searched or key in _LISTS + _CORPORA:
            yield _Setting(key, _plain(value), origin)
        else:
            problem = f"{key} takes one value." if key in KEYS else _explain_unknown(key)
            raise UserError(origin + problem)


def _plain(node: yaml.Node) -> Any:
    """Values stay text until the schema types them: to YAML, Norwegian (`no`) is false."""
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value in _UNSET else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    return {str(_plain(name)): _plain(item) for name, item in node.value}


def _explain_unknown(key: str, keys: list[str] = KEYS) -> str:
    key = _shown(key)
    if key in _SECTIONS:
        inside = ", ".join(known for known in KEYS if known.startswith(f"{key}."))
        return f"{key} is a section. Set one of its keys: {inside}."
    name = key.rpartition(".")[2]
    if name.startswith("per_device_"):
        return (
            f"{key} is not a config key. Set train.batch_size, which counts the examples of one "
            "update over all workers and passes. docs/from-trainer.md has the other arguments."
        )
    misplaced = [known for known in keys if known.rpartition(".")[2] == name]
    by_name = {known.rpartition(".")[2]: known for known in reversed(keys)}
    misplaced = misplaced if "." in key else misplaced[:1]  # the likeliest come first
    hint = did_you_mean(key, misplaced) or did_you_mean(key.lower(), keys) * ("." in key)
    if not hint and (near := get_close_matches(name.lower(), by_name, n=1)):
        hint = f" Did you mean {by_name[near[0]]}?"
    hint = hint or did_you_mean(key.lower(), keys)
    return f"{key} is not a config key.{hint or ' docs/config.md lists them all.'}"


def _explain_invalid(error: ValidationError, settings: dict[str, _Setting]) -> str:
    problems: dict[str, list[str]] = {}
    for item in error.errors():
        first, *rest = map(str, item["loc"])
        key = f"{first}.{rest[0]}" if first in _SECTIONS else first
        reason = item["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if key in _CORPORA and len(rest) > 3:
            reason = f"{rest[-1]}: {reason[:1].lower()}{reason[1:]}"
        problems.setdefault(key, []).append(reason.split(", unable to")[0])
    return "\n".join(
        f"{settings[key].origin}{key}={_shown(settings[key].value)}: {_either(reasons)}."
        for key, reasons in problems.items()
    )


def _either(reasons: list[str]) -> str:
    return ", or ".join(dict.fromkeys(reasons))


def _shown(value: Any) -> str:
    """Without its secrets, and then cut short."""
    try:
        text = str(value)
    except ValueError:  # Python will not write out an integer of thousands of digits
        return "..."
    if holds_secret(text) or bare_login(text):
        text = without_secrets(text)
    text = redact(text)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
