"""Custom splits: which rows of the joined corpora train, and which are held out."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError

_PARTS = {
    "audio": ("digest", "start", "length", "channel"),
    "path": ("audio", "start", "channel", "block", "at"),
}
_BAR = pa.scalar("|", pa.large_string())
_NUL = pa.scalar("\0", pa.large_string())  # which no text holds
_PIECE_ROWS = 2**13
_NO_SPEAKERS = "The corpus names no speakers, so the same voices may be in both splits."
_MODEL_LABELS = (
    "Scores on such rows mean little.\nSet data.eval to rows that people transcribed, or set "
    "data.score_model_labels=true."
)


def keys(index: Index, kind: str) -> pa.Array:
    """What two rows have in common if they share `kind`. Null where it is not known."""
    table, is_speech = index.table, index.has("audio")
    if kind in _PARTS and is_speech:
        nothing = pa.repeat(pa.scalar("", pa.large_string()), len(index))
        parts = (
            table[n].cast(pa.large_string()) if index.has(n) else nothing for n in _PARTS[kind]
        )
        return pc.binary_join_element_wise(*parts, _BAR, null_handling="replace").combine_chunks()
    if kind == "text":
        return index.comparable_texts()
    name = "source" if kind in _PARTS else kind
    is_known = index.has(name) and not pa.types.is_list(table[name].type)
    return table[name].combine_chunks() if is_known else pa.nulls(len(index), pa.large_string())


def numbered(values: pa.Array) -> np.ndarray:
    """Equal values get equal numbers, in order of appearance; nulls get -1."""
    return np.asarray(pc.dictionary_encode(values).indices.fill_null(-1)).astype(np.int64)


def first_alike(index: Index, kinds: Sequence[str]) -> np.ndarray:
    """For each row, the first that shares all of these with it."""
    return _first_equal(_digests(index, lambda piece: _joined([keys(piece, k) for k in kinds])))


def repeats(index: Index, kinds: Sequence[str]) -> np.ndarray:
    """Marks the rows that share all of these with an earlier one."""
    return np.asarray(first_alike(index, kinds) < np.arange(len(index)))


def shared(index: Index, other: Index, kind: str) -> np.ndarray:
    """Marks the rows of `index` whose `kind` is in `other` too."""
    found = np.zeros(len(index), bool)
    if not (len(index) and len(other)):
        return found
    # The smaller side is held whole, and gone through once for each piece of the larger.
    rows = max(_PIECE_ROWS, min(len(index), len(other)))
    if len(other) < len(index):
        theirs = keys(other, kind)
        return np.concatenate([_among(keys(p, kind), theirs) for p in _pieces(index, rows)])
    ours = keys(index, kind)
    for piece in _pieces(other, rows):
        found |= _among(ours, keys(piece, kind))
    return found


def _among(values: pa.Array, others: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(values, others, skip_nulls=True))


def _pieces(index: Index, rows: int) -> Iterator[Index]:
    """Keys are copies of the text, so those of a whole corpus are never made at once."""
    for start in range(0, len(index), rows):
        yield replace(index, table=index.table.slice(start, rows))


def _joined(parts: list[pa.Array]) -> pa.Array:
    texts = (part.cast(pa.large_string()) for part in parts)
    return pc.binary_join_element_wise(*texts, _NUL, null_handling="replace")


def _digests(index: Index, texts_of: Callable[[Index], pa.Array], prefix: str = "") -> np.ndarray:
    """64 bits for each row's text. Two of a million collide in one corpus of 37 million."""
    start = prefix.encode()
    digests = (
        hashlib.sha256(start + text).digest()[:8]
        for piece in _pieces(index, _PIECE_ROWS)
        for text in texts_of(piece).cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    )
    return np.fromiter(map(int.from_bytes, digests), np.uint64, len(index))


def _first_equal(values: np.ndarray) -> np.ndarray:
    """The position at which each first appears. `np.unique` would take twice the memory."""
    order = np.argsort(values, kind="stable")
    firsts = np.searchsorted(values[order], values)
    return np.asarray(order[firsts])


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


def without_model_labels(index: Index) -> Index:
    """A score against a model's own words says how alike two models are, and not how right."""
    if not index.has("model_labelled"):
        return index
    if (rows := _is_model_labelled(index)).all():
        raise UserError(f"Every row of {index.path} is model-labelled. {_MODEL_LABELS}")
    return index.without(rows, "model_labelled", "was labelled by a model")


def _is_model_labelled(index: Index) -> np.ndarray:
    if not index.has("model_labelled"):
        return np.zeros(len(index), bool)
    return np.asarray(pc.is_valid(index.table["model_labelled"]))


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
    held = held_out_rows(index, share, seed)
    if held.all() or not held.any():
        _, sizes = np.unique(_digests(index, _groups), return_counts=True)
        if len(sizes) == 1:
            raise UserError(
                f"data.eval_share holds out whole speakers or recordings, and {index.path} has "
                "only one. Add another, or set data.eval in its place."
            )
        raise UserError(
            f"data.eval_share={share}: {index.path} has {len(sizes):,} speakers or recordings, "
            f"of {sizes.min():,} rows or more, and none of them make that share. Change "
            "it, or set data.eval."
        )
    return divided(index, held)


def held_out_rows(index: Index, share: float, seed: int, by_speaker: bool = True) -> np.ndarray:
    if not by_speaker and index.has("speaker"):
        index = replace(index, table=index.table.drop_columns("speaker"))
    firsts, ranks = _first_equal(_digests(index, _groups)), _digests(index, _labels, f"{seed} ")
    sizes = np.bincount(firsts, minlength=len(index))  # each group's, at its first row
    if (by_a_model := _is_model_labelled(index)).all():
        raise UserError(f"Every row of {index.path} is model-labelled. {_MODEL_LABELS}")
    groups = np.setdiff1d(np.flatnonzero(sizes), firsts[by_a_model])
    wanted, is_chosen = share * (~by_a_model).sum(), np.zeros(len(index), bool)
    for group in groups[np.argsort(ranks[groups], kind="stable")]:
        if sizes[group] < 2 * wanted:  # it brings the count nearer
            is_chosen[group] = True
            wanted -= sizes[group]
    return is_chosen[firsts]


def divided(index: Index, held: np.ndarray) -> tuple[Index, Index]:
    """The rows that train, and those that the mask holds out."""
    notes = [] if index.has("speaker") or not index.has("audio") else [_NO_SPEAKERS]
    training = replace(index.part(~held), facts=dict(index.facts))
    return training, replace(
        index.part(held), rejects=[], facts={}, notes=notes, problems=[], weights=(), unaligned=[]
    )


def _groups(index: Index) -> pa.Array:
    """What the rows that must stay together have in common."""
    if not index.has("audio"):
        return keys(index, "text")
    is_cut = index.has("start") and index.table["start"].is_valid().combine_chunks()
    own = pc.if_else(is_cut, index.table["audio"].combine_chunks(), keys(index, "path"))
    return pc.coalesce(keys(index, "speaker"), own)


def _labels(index: Index) -> pa.Array:
    """What orders the groups: no path, so that the corpus can move, or grow, and keep its split."""
    if not index.has("audio"):
        return keys(index, "text")
    return pc.coalesce(keys(index, "speaker"), keys(index, "id"))
