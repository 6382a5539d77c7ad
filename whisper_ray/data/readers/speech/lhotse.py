"""Lhotse manifests: cuts, or supervisions with their recordings. Each supervision is one clip."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.audio_paths import with_audio
from whisper_ray.data.readers.files.listing import roots_above
from whisper_ray.data.readers.files.textfile import is_text
from whisper_ray.data.readers.speech.shell_commands import from_command
from whisper_ray.data.readers.tables.delimited import SNIFFED_LINES
from whisper_ray.data.readers.tables.json_rows import is_json, json_rows
from whisper_ray.data.rows import Clip, Record, Reject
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


class Lhotse(Reader):
    def find(self, names: list[str]) -> list[str]:
        for kind in ("cuts", "supervisions"):
            pattern = re.compile(_MANIFEST.format(kind))
            if found := [name for name in names if pattern.search(posixpath.basename(name))]:
                return found
        return []

    def claims(self, file: Location) -> bool:
        start = islice(json_rows(file, self.data), SNIFFED_LINES) if is_json(file) else ()
        first = next((row for _, row in start if isinstance(row, dict)), {})
        is_table = any("path" in key or "audio" in key for key in first)
        return not is_table and any(shape <= first.keys() for shape in _SHAPES)

    def companions(self, file: Location) -> list[Location]:
        return [_partner(file)]

    def read(self, file: Location) -> Iterator[Record]:
        if "recordings" in file.name and _partner(file).is_file():
            file = _partner(file)
        return with_audio(self._clips(file), roots_above(file), self.data)

    def _clips(self, file: Location) -> Iterator[Record]:
        recordings = cache(lambda: _recordings(file, self.data))
        for line, entry in json_rows(file, self.data):
            try:
                if "recording_id" in entry or "sources" in entry:
                    recording = recordings().get(entry["recording_id"])
                    entry = {"start": 0, "supervisions": [entry], "recording": recording}
                elif entry.get("supervisions") == [] and not self.data.needs_targets:
                    whole = {"id": entry["id"], "start": 0, "duration": entry["duration"]}
                    entry["supervisions"] = [whole]
                yield from list(_of_cut(line, _translated(entry) if self.data.translate else entry))
            except _SHAPE_FAULTS:
                detail = "this is not a cut or supervision as Lhotse writes them"
                yield Reject(line, "malformed", detail)


def _partner(file: Location) -> Location:
    """The recordings of a file of supervisions, or the reverse."""
    kinds = ("recordings", "supervisions")
    return file.parent / file.name.replace(*(kinds if kinds[0] in file.name else kinds[::-1]))


def _translated(cut: dict[str, Any]) -> dict[str, Any]:
    for supervision in cut.get("supervisions", ()):
        if texts := (supervision.get("custom") or {}).get("translated_text"):
            supervision["text"] = texts.get("en") if isinstance(texts, dict) else texts
    return cut


def _recordings(file: Location, data: DataConfig) -> dict[Any, Any]:
    if (other := _partner(file)) == file or not other.is_file():
        raise UserError(
            f"{file} is half of a Lhotse corpus. Give a file of cuts, or keep supervisions "
            "beside their recordings, with those two words as the only difference in their names."
        )
    return {r.get("id"): r for _, r in json_rows(other, data) if isinstance(r, dict)}


def _of_cut(line: int, cut: dict[str, Any]) -> Iterator[Clip | Reject]:
    recording = cut.get("recording") or {}
    if "tracks" in cut or any(t["name"] != "Resample" for t in recording.get("transforms") or ()):
        remedy = "Give the cuts from before that step; the augment.* keys can do its work."
        yield Reject(line, "unsupported", "the cut mixes or transforms its audio", remedy)
    elif not cut["supervisions"]:
        yield Reject(line, "no_text", f"the cut {cut['id']} has no supervision")
    else:
        yield from (_clip(line, cut, recording, part) for part in cut["supervisions"])


def _clip(line: int, cut: Any, recording: Any, supervision: Any) -> Clip | Reject:
    texts = [supervision.get(key) or "" for key in ("id", "text", "language", "speaker")]
    if not all(map(is_text, texts)):
        raise ValueError
    clip = Clip(line, texts[0], texts[1], language=texts[2], speaker=texts[3])
    if not recording:
        return clip.reject("missing", f"{clip.id} has no recording")
    channels = supervision.get("channel", cut.get("channel", "0"))
    channels = channels if isinstance(channels, list) else [channels]
    source = next(s for s in recording["sources"] if channels[0] in s["channels"])
    clip.audio, kind = source["source"].strip(), source["type"]
    if len(channels) == 1 and len(source["channels"]) > 1:
        clip.channel = source["channels"].index(channels[0])
    if kind == "command" and isinstance(refusal := from_command(clip, clip.audio), Reject):
        return refusal
    if kind not in ("command", "file", "url"):
        return clip.reject("unsupported", f"its audio is of type {kind}, and not a file")
    start = float(cut["start"]) + float(supervision["start"])
    return clip.cut(f"{round(start, 6) + 0:f}", duration=supervision["duration"])
