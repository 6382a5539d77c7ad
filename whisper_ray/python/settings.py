"""From all that a verb is given, by a caller or on the command line, to its config."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

from whisper_ray import config as configs
from whisper_ray.commands import check_config
from whisper_ray.config import Config
from whisper_ray.config.sources import KEYS, UnknownKey
from whisper_ray.config.verbs import VERBS
from whisper_ray.errors import UserError
from whisper_ray.redaction import learn_secrets
from whisper_ray.reporting.terminal import Terminal

_KEEP_THEIR_INPUTS = ("train", "tune", "label")


@contextmanager
def configured(verb: str, sources: list[Any], terminal: Terminal) -> Iterator[Config]:
    """Tables in memory are written as files, which last at least as long as this does."""
    if verb in ("predict", "label"):
        sources = _with_inputs_named(sources)
    if not any(isinstance(source, Mapping) and source for source in sources):
        yield _checked(verb, sources, terminal)
        return
    from whisper_ray.locations import locate
    from whisper_ray.python.tables import INPUTS, TableWriter, with_tables_replaced
    from whisper_ray.storage import to_json

    # All else is checked first, for a large table takes a while to write.
    config = _checked(
        verb, [with_tables_replaced(s, lambda *_: "table") for s in sources], terminal
    )
    kept_in = (
        locate(config.output) / INPUTS if config.output and verb in _KEEP_THEIR_INPUTS else None
    )
    with ExitStack() as stack:
        data = config.data
        writer = TableWriter(
            stack, kept_in, data.audio_column, bool(data.audio_root), terminal.warn
        )
        yield (config := configs.load_config(*(with_tables_replaced(s, writer) for s in sources)))
        if config.overwrite:
            writer.remove_others(but=to_json(config.data.model_dump()))


def _checked(verb: str, sources: list[Any], terminal: Terminal) -> Config:
    try:
        config = configs.load_config(*sources)
    except UnknownKey as error:
        read = [*VERBS[verb].main_keys, *filter(VERBS[verb].has, KEYS)]
        raise UserError(error.explained(read)) from None
    learn_secrets(config.mlflow.uri or "")
    check_config(config, verb)
    # A file may serve several verbs, but a word is typed for this one.
    for key in (word.partition("=")[0] for word in sources if isinstance(word, str)):
        if key in KEYS and not VERBS[verb].has(key):
            terminal.warn(
                f"{verb} does not read {key}. `whisper-ray {verb} -h` shows what it does."
            )
    return config


def _with_inputs_named(sources: list[Any]) -> list[Any]:
    """Beside settings, a recording, a table or a folder can only be what is to be read."""
    if not (inputs := list(map(os.fspath, filter(_is_an_input, sources)))):
        return sources
    others = [source for source in sources if not _is_an_input(source)]
    if any(isinstance(word, str) and word.startswith("data.input=") for word in others):
        raise UserError(f"{inputs[0]} is given beside data.input. Give all the inputs in one way.")
    return [*others, {"data.input": inputs if inputs[1:] else inputs[0]}]


def _is_an_input(source: Any) -> bool:
    from whisper_ray.audio import SUFFIXES

    if not isinstance(source, str | os.PathLike):
        return False
    name = os.fspath(source)
    if "=" in name and not os.path.exists(name):  # noqa: PTH110
        return False
    tables = (
        ".tsv",
        ".csv",
        ".jsonl",
        ".txt",
        ".parquet",
    )  # a config may be JSON, or have no suffix
    is_a_folder = name.endswith("/") or os.path.isdir(name)  # noqa: PTH112
    return is_a_folder or PurePath(name).suffix.lower() in (*SUFFIXES, *tables)
