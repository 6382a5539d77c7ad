"""Times as corpora write them, and the segments that they mark."""

import re

from whisper_ray.audio import LONGEST_HOURS, SAMPLE_RATE
from whisper_ray.data.index import Reject
from whisper_ray.data.types import Example

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d*[.,]?\d+(?:[eE][-+]?\d\d?)?)\.?", re.ASCII)
_LONGEST_TIME = 64  # characters


def seconds(text: object) -> float | None:
    """Of `12.5`, `12,5`, `0:12.5` or `00:00:12,500`. None for anything else."""
    if len(text := str(text).strip()) > _LONGEST_TIME or not (time := _TIME.fullmatch(text)):
        return None
    total = 3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + float(time[3].replace(",", "."))
    return total if total <= 3600 * LONGEST_HOURS else None


def as_segment(
    record: Example, start: object, end: object = "", duration: object = ""
) -> Example | Reject:
    """Adds `start` and `end`, in samples. With neither an end nor a duration it runs to the end."""
    first, last = seconds(start), seconds(end or duration)
    where = record.get("file", "")
    if first is None or (last is None and (end or duration)):
        wrong = start if first is None else end or duration
        detail = f"{str(wrong)[:40]!r} is not a time of {record['id']} in seconds"
        return Reject(record["line"], "malformed", detail, file=where)
    record = record | {"start": round(first * SAMPLE_RATE)}
    if last is None:
        return record
    if (stop := round((last if end else first + last) * SAMPLE_RATE)) <= record["start"]:
        return Reject(record["line"], "empty", f"{record['id']} ends before it starts", file=where)
    return record | {"end": stop}
