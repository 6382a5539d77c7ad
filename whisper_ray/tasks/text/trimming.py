"""Cuts a SentencePiece vocabulary down to what a corpus uses, and what any other text may need."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from whisper_ray.errors import UserError
from whisper_ray.tasks.tokenizer import FastTokenizer

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_SPACE = "\u2581"


def tokens_to_keep(tokenizer: FastTokenizer, uses: np.ndarray, size: int) -> list[int]:
    """In their old order. After the corpus's own come those that the vocabulary ranks highest."""
    definition = _unigram(tokenizer)
    scores = np.array([score for _, score in definition["model"]["vocab"]])
    needed = _needed(definition)
    if len(needed) > size:
        raise UserError(
            f"text.vocabulary={size} is too few: {len(needed):,} entries are needed to spell every "
            "character that this model can. Raise it."
        )
    uses = np.pad(uses, (0, len(scores)))[: len(scores)]
    order = (token for token in np.lexsort((-scores, -uses)).tolist() if token not in needed)
    return sorted(
        [*needed, *(token for token, _ in zip(order, range(size - len(needed)), strict=False))]
    )


def trimmed(tokenizer: FastTokenizer, kept: Sequence[int]) -> FastTokenizer:
    definition, places = _unigram(tokenizer), {token: at for at, token in enumerate(kept)}
    model = definition["model"]
    model["vocab"] = [model["vocab"][token] for token in kept if token < len(model["vocab"])]
    model["unk_id"] = places.get(model["unk_id"])
    for added in definition["added_tokens"]:
        added["id"] = places[added["id"]]
    for special in (definition["post_processor"] or {}).get("special_tokens", {}).values():
        special["ids"] = [places[token] for token in special["ids"]]
    return FastTokenizer(json.dumps(definition))


def _unigram(tokenizer: FastTokenizer) -> dict[str, Any]:
    definition: dict[str, Any] = json.loads(tokenizer.definition)
    if definition["model"]["type"] != "Unigram":
        raise UserError("text.vocabulary needs a SentencePiece vocabulary, as T5's is. Unset it.")
    return definition


def _needed(definition: dict[str, Any]) -> set[int]:
    """Special tokens, and either the bytes or else a piece for each character."""
    pieces = [piece for piece, _ in definition["model"]["vocab"]]
    needed = {added["id"] for added in definition["added_tokens"]} | {0, 1, 2}
    needed |= {at for at, piece in enumerate(pieces) if piece == _SPACE or _BYTE.fullmatch(piece)}
    if definition["model"].get("byte_fallback"):
        return needed
    letters = {piece for piece in pieces if len(piece) == 1}
    return needed | {at for at, p in enumerate(pieces) if p in letters or not letters >= set(p)}
