"""Kaldi folders: `wav.scp` and `text`, with `segments`, `utt2spk` and `utt2lang` if present."""

import posixpath
import re
from collections.abc import Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers import pipes
from whisper_ray.data.readers.finder import with_audio
from whisper_ray.data.readers.folders import roots_above
from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.data.readers.times import as_segment
from whisper_ray.errors import UserError
from whisper_ray.locations import Location
from whisper_ray.task import Example

FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang")

Entries = dict[str, tuple[int, str]]  # by key: the line, and the rest of it


def find(names: list[str]) -> list[str]:
    lists = [name for name in names if posixpath.basename(name) == "wav.scp"]
    return [name for name in lists if not re.search(r"(^|/)split\d+(utt)?/", name)]  # jobs' copies


def is_kaldi(file: Location) -> bool:
    return file.name in FILES and (file.parent / "wav.scp").is_file()


def read_kaldi(file: Location, data: DataConfig) -> Iterator[Record]:
    return with_audio(_utterances(file.parent, data), roots_above(file), data)


def _utterances(folder: Location, data: DataConfig) -> Iterator[Record]:
    for name in FILES[: 1 + data.needs_targets]:
        if not (folder / name).is_file():
            raise UserError(f"{folder} is a Kaldi folder without its `{name}`. Add that file.")
    recordings, texts, segments, speakers, languages = (_entries(folder / n, data) for n in FILES)
    listing = str(folder / ("segments" if segments else "wav.scp"))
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
            yield Reject(line, "missing", f"wav.scp has no recording {recording}", file=listing)
        elif isinstance(clip := _from(record, recordings[recording][1]), Reject) or not times:
            yield clip
        else:
            if times[2:] and times[2].isdecimal():
                clip.setdefault("channel", int(times[2][:3]))
            yield as_segment(clip, times[0], "" if times[1].startswith("-1") else times[1])
    for name in texts.keys() - utterances.keys():
        detail = f"{name} is not in {posixpath.basename(listing)}"
        yield Reject(texts[name][0], "missing", detail, file=str(folder / "text"))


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
