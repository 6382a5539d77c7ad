"""Kaldi folders: `wav.scp` and `text`, with `segments`, `utt2spk` and `utt2lang` if present.

Some Whisper recipes call the list of recordings `audio_paths`.
"""

import posixpath
import re
from collections.abc import Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers import pipes
from whisper_ray.data.readers.finder import with_audio
from whisper_ray.data.readers.folders import roots_above
from whisper_ray.data.readers.lines import aligned_lines, require_aligned
from whisper_ray.data.readers.textfile import first_text, read_lines
from whisper_ray.data.readers.times import as_segment
from whisper_ray.data.types import Example
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

LISTS = ("wav.scp", "audio_paths")
_OTHERS = ("text", "segments", "utt2spk", "utt2lang")
FILES = (*LISTS, *_OTHERS)

Entries = dict[str, tuple[int, str]]  # by key: the line, and the rest of it


def find(names: list[str]) -> list[str]:
    by_kind = ([name for name in names if posixpath.basename(name) == kind] for kind in LISTS)
    lists = next(filter(None, by_kind), list[str]())
    return [name for name in lists if not re.search(r"(^|/)split\d+(utt)?/", name)]  # jobs' copies


def is_kaldi(file: Location) -> bool:
    return file.name in FILES and any((file.parent / name).is_file() for name in LISTS)


def read_kaldi(file: Location, data: DataConfig) -> Iterator[Record]:
    return with_audio(_utterances(file.parent, data), roots_above(file), data)


def _utterances(folder: Location, data: DataConfig) -> Iterator[Record]:
    paths = next(folder / name for name in LISTS if (folder / name).is_file())
    if data.needs_targets and not (folder / "text").is_file():
        raise UserError(f"{folder} is a Kaldi folder without its `text`. Add that file.")
    if paths.name == "audio_paths" and _has_no_ids(paths, data):
        yield from _line_by_line(paths, data)
        return
    recordings = _entries(paths, data)
    texts, segments, speakers, languages = (_entries(folder / name, data) for name in _OTHERS)
    listing = str(folder / "segments" if segments else paths)
    utterances = segments or recordings
    for name, (line, rest) in utterances.items():
        record = {"line": line, "id": name, "file": listing}
        for key, entries in {"target": texts, "speaker": speakers, "language": languages}.items():
            record[key] = entries.get(name, (0, ""))[1]
        recording, *times = (rest.split() or [""]) if segments else [name]
        if segments and len(times) not in (2, 3):
            detail = "the line is not `utterance recording start end`"
            yield Reject(line, "malformed", detail, file=listing)
        elif recording not in recordings:
            yield Reject(
                line, "missing", f"{paths.name} has no recording {recording}", file=listing
            )
        elif isinstance(clip := _from(record, recordings[recording][1]), Reject) or not times:
            yield clip
        else:
            if times[2:] and times[2].isdecimal():
                clip.setdefault("channel", int(times[2][:3]))
            yield as_segment(clip, times[0], "" if times[1].startswith("-1") else times[1])
    for name in texts.keys() - utterances.keys():
        detail = f"{name} is not in {posixpath.basename(listing)}"
        yield Reject(texts[name][0], "missing", detail, file=str(folder / "text"))


def _has_no_ids(paths: Location, data: DataConfig) -> bool:
    words = first_text(paths, data.encoding).partition("\n")[0].split()
    return len(words) == 1 or "/" in "".join(words[:1])  # a path may hold a space


def _line_by_line(paths: Location, data: DataConfig) -> Iterator[Record]:
    names = list(aligned_lines(paths, data.encoding))
    texts = [""] * len(names)
    if data.needs_targets:
        require_aligned(paths, paths.parent / "text", data.encoding)
        texts = list(aligned_lines(paths.parent / "text", data.encoding))
    for line, (name, text) in enumerate(zip(names, texts, strict=False), 1):
        if name or text:
            yield {"line": line, "id": name, "target": text, "file": str(paths)}


def _from(record: Example, source: str) -> Example | Reject:
    if re.search(r"\.ark:\d+$", source):
        detail, remedy = "its audio is inside a Kaldi archive", "Write it out with wav-copy."
        return Reject(record["line"], "unsupported", detail, remedy, record["file"])
    if not source.endswith("|"):
        return record | {"audio": source}
    if not (decoded := pipes.decoded_file(source)):
        return Reject(record["line"], "command", *pipes.refusal(source), record["file"])
    return record | {"audio": decoded[0]} | ({} if decoded[1] is None else {"channel": decoded[1]})


def _entries(file: Location, data: DataConfig) -> Entries:
    entries: Entries = {}
    for number, line in enumerate(read_lines(file, data.encoding) if file.is_file() else (), 1):
        if words := line.split(maxsplit=1):
            if words[0] in entries:
                raise UserError(
                    f"{file}, line {number}: {words[0][:80]} is also on line "
                    f"{entries[words[0]][0]}. Remove one."
                )
            entries[words[0]] = number, "".join(words[1:]).strip()
    return entries
