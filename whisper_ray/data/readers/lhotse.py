"""Lhotse manifests: cuts, or supervisions with their recordings. Each supervision is one clip."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers import pipes
from whisper_ray.data.readers.delimited import SNIFFED_LINES
from whisper_ray.data.readers.finder import with_audio
from whisper_ray.data.readers.folders import roots_above
from whisper_ray.data.readers.objects import is_json, json_rows
from whisper_ray.data.readers.textfile import is_text
from whisper_ray.data.readers.times import as_segment
from whisper_ray.data.types import Example
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_MANIFEST = r"(?<![a-z]){}(?![a-z])[^/]*\.jsonl?(\.gz)?$"
_SHAPES = (
    {"supervisions", "start"},
    {"tracks", "type"},
    {"sources", "sampling_rate"},
    {"recording_id", "start", "channel"},
)
_SHAPE_FAULTS = (KeyError, IndexError, TypeError, ValueError, AttributeError, StopIteration)


def find(names: list[str]) -> list[str]:
    for kind in ("cuts", "supervisions"):
        pattern = re.compile(_MANIFEST.format(kind))
        if found := [name for name in names if pattern.search(posixpath.basename(name))]:
            return found
    return []


def is_lhotse(file: Location, data: DataConfig) -> bool:
    start = islice(json_rows(file, data), SNIFFED_LINES) if is_json(file, data) else ()
    first = next((row for _, row in start if isinstance(row, dict)), {})
    is_table = any("path" in key or "audio" in key for key in first)
    return not is_table and any(shape <= first.keys() for shape in _SHAPES)


def partner(file: Location) -> Location:
    """The recordings of a file of supervisions, or the reverse."""
    kinds = ("recordings", "supervisions")
    return file.parent / file.name.replace(*(kinds if kinds[0] in file.name else kinds[::-1]))


def read_lhotse(file: Location, data: DataConfig) -> Iterator[Record]:
    if "recordings" in file.name and partner(file).is_file():
        file = partner(file)
    return with_audio(_clips(file, data), roots_above(file), data)


def _clips(file: Location, data: DataConfig) -> Iterator[Record]:
    recordings: dict[Any, Any] | None = None
    for line, entry in json_rows(file, data):
        try:
            if "recording_id" in entry or "sources" in entry:
                recordings = _recordings(file, data) if recordings is None else recordings
                recording = recordings.get(entry["recording_id"])
                entry = {"start": 0, "supervisions": [entry], "recording": recording}
            elif entry.get("supervisions") == [] and not data.needs_targets:
                entry["supervisions"] = [
                    {"id": entry["id"], "start": 0, "duration": entry["duration"]}
                ]
            yield from list(_of_cut(line, _translated(entry) if data.translate else entry))
        except _SHAPE_FAULTS:
            yield Reject(
                line, "malformed", "this is not a cut or supervision as Lhotse writes them"
            )


def _translated(cut: dict[str, Any]) -> dict[str, Any]:
    for supervision in cut.get("supervisions", ()):
        if texts := (supervision.get("custom") or {}).get("translated_text"):
            supervision["text"] = texts.get("en") if isinstance(texts, dict) else texts
    return cut


def _recordings(file: Location, data: DataConfig) -> dict[Any, Any]:
    if (other := partner(file)) == file or not other.is_file():
        raise UserError(
            f"{file} is half of a Lhotse corpus. Give a file of cuts, or keep supervisions beside "
            "their recordings, with those two words as the only difference in their names."
        )
    return {row.get("id"): row for _, row in json_rows(other, data) if isinstance(row, dict)}


def _of_cut(line: int, cut: dict[str, Any]) -> Iterator[Example | Reject]:
    recording = cut.get("recording") or {}
    if "tracks" in cut or any(t["name"] != "Resample" for t in recording.get("transforms") or ()):
        remedy = "Give the cuts from before that step; the augment.* keys can do its work."
        yield Reject(line, "unsupported", "the cut mixes or transforms its audio", remedy)
    elif not cut["supervisions"]:
        yield Reject(line, "no_text", f"the cut {cut['id']} has no supervision")
    else:
        yield from (_clip(line, cut, recording, part) for part in cut["supervisions"])


def _clip(line: int, cut: Any, recording: Any, supervision: Any) -> Example | Reject:
    keys = {"id": "id", "target": "text", "language": "language", "speaker": "speaker"}
    record: Example = {ours: supervision.get(key) or "" for ours, key in keys.items()}
    if not all(map(is_text, record.values())):
        raise ValueError
    if not recording:
        return Reject(line, "missing", f"{record['id']} has no recording")
    channels = supervision.get("channel", cut.get("channel", "0"))
    channels = channels if isinstance(channels, list) else [channels]
    source = next(s for s in recording["sources"] if channels[0] in s["channels"])
    record |= {"line": line, "audio": source["source"].strip()}
    if len(channels) == 1 and len(source["channels"]) > 1:
        record["channel"] = source["channels"].index(channels[0])
    if source["type"] == "command":
        if not (decoded := pipes.decoded_file(record["audio"])):
            return Reject(line, "command", *pipes.refusal(record["audio"]))
        record["audio"] = decoded[0]
        if decoded[1] is not None:
            record["channel"] = decoded[1]
    elif source["type"] not in ("file", "url"):
        return Reject(line, "unsupported", f"its audio is of type {source['type']}, and not a file")
    start = float(cut["start"]) + float(supervision["start"])
    return as_segment(record, f"{round(start, 6) + 0:f}", duration=supervision["duration"])
