"""Keeps training and evaluation apart, so that no score comes from a row that was trained on."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from whisper_ray.data import overlap, splits
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError

_SHARE, _MOST_ROWS = 0.1, 2000  # held out of a corpus that is given as both splits
_ANYWAY = "To score trained rows all the same, set data.drop_overlap=[]."


def kept_apart(
    training: Index, held_out: Index, seed: int, learns_targets: bool
) -> tuple[Index, Index]:
    """Training gives way where it can, so that the evaluation set stays the one that was named.

    With `learns_targets` each target keeps a row, since the model could not name it otherwise.
    """
    if not (len(training) and len(held_out)):
        return training, held_out
    trained, scored = overlap.shared_rows(training, held_out)
    if not trained.any():
        return training, held_out
    is_one_table = _is_one_table(training, held_out, trained)
    if learns_targets and is_one_table:
        raise _nothing_to_score(held_out, "data.train")
    if learns_targets:
        targets = training.table["target"]
        trained &= np.asarray(pc.is_in(targets, targets.filter(~trained).combine_chunks()))
        training = _without_scored(training, trained)
        return training, without_trained(held_out, overlap.spans_of(training), "data.train")
    if is_one_table or (trained.all() and scored.all()):
        return _split_in_two(training, seed)
    if trained.all():
        return training, held_out.without(scored, "overlap", "is in data.train")
    return _without_scored(training, trained), held_out


def without_trained(held_out: Index, trained: np.ndarray, whose: str) -> Index:
    """`trained` are spans, and `whose` says where they are from."""
    if not len(held_out):
        return held_out
    scored = overlap.overlapping(overlap.spans_of(held_out), trained)
    if scored.all():
        raise _nothing_to_score(held_out, whose)
    return held_out.without(scored, "overlap", f"is in {whose}")


def _is_one_table(training: Index, held_out: Index, trained: np.ndarray) -> bool:
    """The two then differ only in what each rejects, which would be a poor choice of rows."""
    ours, theirs = (len(index) + len(index.rejects) for index in (training, held_out))
    return ours == theirs and bool((~trained).sum() <= len(held_out.rejects))


def _nothing_to_score(held_out: Index, whose: str) -> UserError:
    return UserError(
        f"Every row of {held_out.path} is in {whose}, so its scores would mean nothing.\n"
        f"Set data.eval to rows that were not trained on. {_ANYWAY}"
    )


def _without_scored(training: Index, rows: np.ndarray) -> Index:
    what = "audio" if training.has("audio") else "source"
    return training.without(rows, "overlap", f"has its {what} in the evaluation set")


def _split_in_two(index: Index, seed: int) -> tuple[Index, Index]:
    share = max(min(_SHARE, _MOST_ROWS / len(index)), 1 / len(index))
    for by_speaker in (True, False):
        held = splits.held_out_rows(index, share, seed, by_speaker)
        training, held_out = splits.divided(index, held)
        if len(training) and len(held_out):
            trained, _ = overlap.shared_rows(training, held_out)
            if not trained.all():
                note = (
                    f"data.eval is the same rows as data.train, so a part ({len(held_out):,}) is "
                    "held out for it. To choose how many, set data.eval_share in its place."
                )
                held_out = replace(held_out, notes=[note, *held_out.notes])
                return _without_scored(training, trained), held_out
    raise UserError(
        f"data.eval is the same rows as data.train, and {index.path} has too few recordings or "
        f"sources to hold any out.\nSet data.eval to other rows, or unset it. {_ANYWAY}"
    )
