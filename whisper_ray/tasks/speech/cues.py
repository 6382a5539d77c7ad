"""Joins a recording's subtitle cues into clips that fill a window, and keep each cue's times."""

from collections.abc import Iterable, Iterator

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.rows import Reject
from whisper_ray.data.types import Example
from whisper_ray.tasks.speech.windows import Capacity

_LONGEST_GAP = 5 * SAMPLE_RATE  # a longer one may hold speech that has no subtitle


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


def _extended(clip: Example, cue: Example) -> Example:
    start = max(cue["start"] - clip["start"], clip["length"])
    end = max(cue["start"] - clip["start"] + cue["length"], start)
    return clip | {
        "cue": cue["cue"],
        "length": end,
        "target": f"{clip['target']} {cue['target']}",
        "tokens": clip["tokens"] + cue["tokens"] + 2,  # with its two timestamps
        "cues": [*clip["cues"], {"start": start, "end": end, "text": cue["target"]}],
    }
