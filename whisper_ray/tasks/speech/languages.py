"""Decides each row's language, which then drives its labels and its decoding."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.data.index import Index
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.speech.vocabulary import Vocabulary


def tuned_for(model: ModelFiles, vocabulary: Vocabulary) -> tuple[str | None, bool]:
    """The language that a model's folder names, if any, and whether it is set to translate."""
    if not vocabulary.languages:
        return "en", False
    generation = model.read_json("generation_config.json")
    language, task = generation.get("language"), generation.get("task")
    if language or task:
        return vocabulary.language_code(language or ""), task == "translate"
    own, older = (
        _forced(settings.get("forced_decoder_ids") or [], vocabulary)
        for settings in (generation, model.read_json("config.json"))
    )
    if not generation.get("forced_decoder_ids"):
        return older
    # OpenAI's config.json names English, though its models detect the language. Another was meant.
    return older if own[0] is None and older[0] not in (None, "en") else own


def _forced(places: list[list[int]], vocabulary: Vocabulary) -> tuple[str | None, bool]:
    tokens = {token for _, token in places if token is not None}
    named = (code for code, token in vocabulary.languages.items() if token in tokens)
    return next(named, None), vocabulary.translate in tokens


def language_token(setting: str, vocabulary: Vocabulary) -> str:
    if code := vocabulary.language_code(setting):
        return code
    raise UserError(f"data.language={setting}: {_no_token(vocabulary)}")


def assign_languages(
    index: Index,
    vocabulary: Vocabulary,
    setting: str | None,
    default: str | None,
    detects: bool = False,
) -> Index:
    """`setting` holds for every row, except those of a mixed table that name a known language.

    `default` is what the model was tuned for. It serves rows that name no known language.
    """
    if not len(index):
        return index
    stated = index.table["language"].cast(pa.large_string()).fill_null("")
    codes = {name: vocabulary.language_code(name) for name in stated.unique().to_pylist()}
    mixed = len({code or name for name, code in codes.items() if name}) > 1
    can_borrow = bool(vocabulary.languages) and not mixed
    chosen, notes, problems = {}, [], []
    for name, own in sorted(codes.items()):
        code = (
            (own if mixed else None)
            or setting
            or own
            or (default if can_borrow or not name else None)
        )
        chosen[name] = code or ""
        where = f"{index.path}, line {index.table['line'][stated.index(name).as_py()]}"
        if code is None and (detects or not _has_words(index, pc.equal(stated, name))):
            continue
        if code is None and name:
            problems.append(f"{where}: the language is {name}, and {_no_token(vocabulary)}")
        elif code is None:
            problems.append(f"{where}: the row names no language. Set it, as in data.language=de.")
        elif name and code != own:
            notes.append(f"Rows marked {name} use Whisper's token for {code}.")
        elif default and code != default and not setting:
            notes.append(
                f"The model was tuned for {default}, and rows marked {name} use the token for "
                f"{code}. Set data.language to change that."
            )
    places = pc.index_in(stated, pa.array(list(chosen), stated.type))
    languages = pa.array(list(chosen.values()), pa.large_string()).take(places)
    position = index.table.column_names.index("language")
    return replace(
        index,
        table=index.table.set_column(position, "language", languages),
        notes=index.notes + notes,
        problems=index.problems + problems,
    )


def _has_words(index: Index, rows: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.not_equal(index.table["target"].filter(rows), "")).as_py())


def _no_token(vocabulary: Vocabulary) -> str:
    if not vocabulary.languages:
        return "this model knows only English. Use one whose name does not end in .en."
    return (
        "Whisper has no token for that language.\n"
        "Borrow the token of the nearest one by setting data.language to it (data.language=yo for "
        f"Twi); the tuned model then answers to that code. The codes: "
        f"{' '.join(sorted(vocabulary.languages))}."
    )
