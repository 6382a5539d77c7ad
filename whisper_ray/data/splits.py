"""Custom splits: which rows of the joined corpora train, and which are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError

_SOUND = ("audio", "start", "channel", "block", "at")
_BAR = pa.scalar("|", pa.large_string())
_NO_SPEAKERS = "The corpus names no speakers, so the same voices may be in both splits."


def keys(index: Index, kind: str) -> pa.Array:
    """What two rows have in common if they share `kind`. Null where it is not known."""
    table, is_speech = index.table, index.has("audio")
    if kind == "audio" and is_speech:
        nothing = pa.repeat(pa.scalar("", pa.large_string()), len(index))
        parts = (table[n].cast(pa.large_string()) if index.has(n) else nothing for n in _SOUND)
        return pc.binary_join_element_wise(*parts, _BAR, null_handling="replace").combine_chunks()
    if kind == "text":  # as it is scored: without case or punctuation
        text = pc.utf8_lower(table["target" if is_speech else "source"])
        return pc.replace_substring_regex(text, r"[\pP\pS\pZ]+", "").combine_chunks()
    name = "source" if kind == "audio" else kind
    is_known = index.has(name) and not pa.types.is_list(table[name].type)
    return table[name].combine_chunks() if is_known else pa.nulls(len(index), pa.large_string())


def numbered(values: pa.Array) -> np.ndarray:
    """Equal values get equal numbers, in order of appearance; nulls get -1."""
    return np.asarray(pc.dictionary_encode(values).indices.fill_null(-1)).astype(np.int64)


def first_alike(index: Index, kinds: Sequence[str]) -> np.ndarray:
    """For each row, the first that shares all of these with it."""
    codes = np.zeros(len(index), np.int64)
    for kind in kinds:
        codes = codes * (len(index) + 1) + numbered(keys(index, kind)) + 1
    _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
    return firsts[which]


def shared(index: Index, other: Index, kind: str) -> np.ndarray:
    """Marks the rows of `index` whose `kind` is in `other` too."""
    if not (len(index) and len(other)):
        return np.zeros(len(index), bool)
    return np.asarray(pc.is_in(keys(index, kind), keys(other, kind), skip_nulls=True))


def filtered(index: Index, data: DataConfig) -> Index:
    if not len(index):
        return index
    if data.min_votes is not None:
        if not index.has("votes"):
            raise UserError(
                f"data.min_votes needs a column of up_votes, and {index.path} has none."
            )
        few = index.column("votes") < data.min_votes  # a row with no votes at all stays
        index = index.without(few, "votes", f"has fewer than data.min_votes={data.min_votes}")
    if (data.min_seconds or data.max_seconds) and len(index):
        if not index.has("audio"):
            raise UserError("data.min_seconds and data.max_seconds are for speech. Unset them.")
        seconds = index.column("length") / SAMPLE_RATE
        outside = (seconds < (data.min_seconds or 0)) | (seconds > (data.max_seconds or np.inf))
        index = index.without(
            outside, "duration", "is outside data.min_seconds to data.max_seconds"
        )
    return index


def without_overlap(training: Index, held_out: Index | None, kinds: Sequence[str]) -> Index:
    for kind in kinds if held_out else ():
        assert held_out
        if kind == "speaker" and len(training) and not (training.has(kind) and held_out.has(kind)):
            raise UserError("data.drop_overlap has speaker, and a split names no speakers.")
        training = training.without(
            shared(training, held_out, kind), "overlap", f"has its {kind} in the evaluation set"
        )
    return training


def split_off(index: Index, share: float, seed: int) -> tuple[Index, Index]:
    """By whole speakers; where none is named, by whole recordings, or for text by its source."""
    if index.has("audio"):
        is_cut = index.has("start") and index.table["start"].is_valid().combine_chunks()
        own = pc.if_else(is_cut, index.table["audio"].combine_chunks(), keys(index, "audio"))
        groups = pc.coalesce(keys(index, "speaker"), own)
    else:
        groups = keys(index, "text")
    codes = numbered(groups)
    _, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
    # By name and not by path, so that the corpus can move, or grow, and keep its split.
    labels = (
        pc.coalesce(keys(index, "speaker"), keys(index, "id")) if index.has("audio") else groups
    )
    ranks = [
        hashlib.sha256(f"{seed} {name}".encode()).digest()
        for name in labels.take(firsts).to_pylist()
    ]
    wanted, chosen = share * len(index), []
    for group in sorted(range(len(sizes)), key=ranks.__getitem__):
        if sizes[group] < 2 * wanted:  # it brings the count nearer
            chosen.append(group)
            wanted -= sizes[group]
    if not chosen or len(chosen) == len(sizes):
        raise UserError(
            f"data.eval_share={share}: {index.path} has {len(sizes):,} speakers or recordings, of "
            f"{sizes.min():,} rows or more, and none of them make that share. Change it, or set "
            "data.eval."
        )
    held = np.isin(codes, chosen)
    notes = [] if index.has("speaker") or not index.has("audio") else [_NO_SPEAKERS]
    training = replace(index.part(~held), facts=dict(index.facts))
    return training, replace(
        index.part(held), rejects=[], facts={}, notes=notes, problems=[], weights=()
    )
