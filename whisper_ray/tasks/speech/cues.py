"""Joins a recording's cues or segments into clips that fill a window, and keep each cue's times."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, cast

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.rows import Reject
from whisper_ray.data.types import Example
from whisper_ray.tasks.speech.windows import Capacity

_LONGEST_GAP = 5 * SAMPLE_RATE  # a longer one may hold speech that has no subtitle
_MOST_PREVIOUS = 3  # segments, kept as a prompt


def join_cues(
    records: Iterable[Example | Reject], capacity: Capacity
) -> Iterator[Example | Reject]:
    """Of rows of the index. A joined clip lists its `cues`, and has the `cue` of the last."""
    clip: Example | None = None
    for cue in _without_overlaps(records):
        longer = isinstance(cue, dict) and clip and _follows(cue, clip) and _extended(clip, cue)
        if longer and capacity.holds([longer]):
            clip = longer
            continue
        if clip:
            yield clip
        clip = cue if isinstance(cue, dict) and "cues" in cue else None
        if not clip:
            yield cue
    if clip:
        yield clip


def join_neighbours(
    records: Iterable[Example | Reject], capacity: Capacity, share: float
) -> Iterator[Example | Reject]:
    """Of a manifest's segments. Each clip gets the `previous` ones, to be its prompt.

    Only a share of the windows is joined. The rest stay apart, and so cost less, and meet other
    neighbours in each epoch.
    """
    windows = 0
    for group in _neighbours(records, capacity):
        first, *others = group
        windows += bool(others)
        if others and int(windows * share + 0.5) > int((windows - 1) * share + 0.5):
            yield reduce(_extended, others, _as_one(cast(Example, first)))
        else:
            yield from group


def _neighbours(
    records: Iterable[Example | Reject], capacity: Capacity
) -> Iterator[list[Example | Reject]]:
    """In groups that fit a window."""
    group: list[Any] = []
    for record in records:
        last = group[-1] if group else None
        if isinstance(record, dict) and isinstance(last, dict) and _is_next(record, last):
            said = {"target": last["target"], "tokens": last["tokens"]}
            record = record | {"previous": [*last.get("previous", ()), said][-_MOST_PREVIOUS:]}
            longer = reduce(_extended, [*group[1:], record], _as_one(group[0]))
            if _gap(last, record) <= _LONGEST_GAP and capacity.holds([longer]):
                group.append(record)
                continue
        yield from [group] if group else []
        group = [record]
    yield from [group] if group else []


def _is_next(segment: Example, last: Example) -> bool:
    if not all("cue_number" in row and "start" in row and row["target"] for row in (segment, last)):
        return False
    is_alike = all(segment.get(key) == last.get(key) for key in ("audio", "channel", "language"))
    return is_alike and segment["cue_number"] == last["cue_number"] + 1 and _gap(last, segment) >= 0


def _without_overlaps(records: Iterable[Example | Reject]) -> list[Example | Reject]:
    """A cue that lingers ends where the next begins. Two that begin or end together become one."""
    merged: list[Example | Reject] = []
    for cue in records:
        if isinstance(cue, dict) and "cue" in cue:
            last = merged[-1] if merged else None
            if isinstance(last, dict) and _follows(cue, last) and (gap := _gap(last, cue)) < 0:
                merged.pop()
                if cue["length"] + gap > 0 < last["length"] + gap:
                    merged.append(_as_one(last | {"length": last["length"] + gap}))
                else:
                    cue = _extended(last, cue) | {"tokens": last["tokens"] + cue["tokens"]}
            cue = _as_one(cue)
        merged.append(cue)
    return merged


def _as_one(cue: Example) -> Example:
    return cue | {"cues": [{"start": 0, "end": cue["length"], "text": cue["target"]}]}


def _gap(clip: Example, cue: Example) -> int:
    return int(cue["start"] - clip["start"] - clip["length"])


def _follows(cue: Example, clip: Example) -> bool:
    """Not across a rejected cue, whose words would be heard and not written."""
    is_next = "cue" in clip and cue.get("cue") == clip["cue"] + 1 and cue["file"] == clip["file"]
    return is_next and cue["start"] >= clip["start"] and _gap(clip, cue) <= _LONGEST_GAP


def _extended(clip: Example, cue: Any) -> Example:
    start = max(cue["start"] - clip["start"], clip["length"])
    end = max(cue["start"] - clip["start"] + cue["length"], start)
    return clip | {
        **({"cue": cue["cue"]} if "cue" in cue else {}),
        "length": end,
        "target": f"{clip['target']} {cue['target']}",
        "tokens": clip["tokens"] + cue["tokens"] + 2,  # with its two timestamps
        "cues": [*clip["cues"], {"start": start, "end": end, "text": cue["target"]}],
    }
