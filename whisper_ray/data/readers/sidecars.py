"""Audio files, each with its words in a file of the same name: text, subtitles or a TextGrid."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Note, Record, Reject
from whisper_ray.data.readers.folders import suffix_of, walk
from whisper_ray.data.readers.spelling import composed
from whisper_ray.data.readers.subtitles import read_cues
from whisper_ray.data.readers.textfile import is_text, read_text
from whisper_ray.data.readers.textgrid import read_textgrid
from whisper_ray.data.types import Example
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath

SUBTITLES = (".srt", ".vtt")
_TIMED = (*SUBTITLES, ".textgrid")
_KINDS = (*SUBTITLES, ".txt", ".lab", ".textgrid")  # the first that a recording has is read
_TIMIT_SPAN = re.compile(r"^0 \d{4,} ")  # in samples
_TAG = re.compile(r"\.([a-z]{2,3}(-\w+)?|original)$", re.IGNORECASE)  # talk.en.srt, a.wav.txt


def find(names: list[str]) -> list[str]:
    """TextGrids do not count here: one may be only the alignment of a table's rows."""
    return find_any([name for name in names if suffix_of(name) != ".textgrid"])


def find_any(names: list[str]) -> list[str]:
    recordings, sidecars = recordings_among(names), _by_stem(names)
    return recordings if any(_stem(name) in sidecars for name in recordings) else []


def files_beside(file: Location) -> list[Location]:
    """Those that could hold the words of a recording, or be the recording of some subtitles."""
    if not is_recording_or_subtitles(file):
        return []
    stem = composed(file.name.partition(".")[0])
    names = (entry.name for entry in walk(file.parent, depth=0, insists=False))
    return [file.parent / name for name in names if composed(name).startswith(f"{stem}.")]


def is_recording_or_subtitles(file: Location) -> bool:
    return suffix_of(file.name) in (*audio.SUFFIXES, *_TIMED)


def recording_of(subtitles: Location) -> Location:
    stems = (stem := _stem(subtitles.name), _TAG.sub("", stem))
    for name in recordings_among(entry.name for entry in walk(subtitles.parent, depth=0)):
        if _stem(name) in stems:
            return subtitles.parent / name
    raise UserError(f"{subtitles} has no recording of its name beside it. Put one there.")


def read_sidecars(root: Location, files: list[Location], data: DataConfig) -> Iterator[Record]:
    """`files` are recordings, or subtitles that were asked for by name."""
    folders: dict[Location, dict[str, list[str]]] = {}
    taken: dict[tuple[Location, str], str] = {}
    for line, file in enumerate(files, 1):
        folder, given = file.parent, [file.name] * (suffix_of(file.name) in _TIMED)
        if folder not in folders:
            folders[folder] = _by_stem(entry.name for entry in walk(folder, depth=0))
        recording = recording_of(file) if given else file
        name = _path_of(recording).removeprefix(_path_of(root)).lstrip("/")
        record: Example = {"line": line, "id": name, "audio": str(recording)}
        if not is_text(record["audio"]):
            detail = f"the name {name!a} is not UTF-8"
            yield Reject(1, "unsupported", detail, "Rename the file.", watch=(str(root),))
        elif not data.needs_targets:
            yield record | {"target": ""}
        elif not (beside := given or folders[folder].get(_stem(file.name))):
            detail = f"{name} has no .txt, .srt, .vtt or .TextGrid of its name beside it"
            yield Reject(1, "no_text", detail, file=str(file), watch=(str(folder),))
        elif (twin := taken.setdefault((folder, _stem(file.name)), name)) != name:
            yield Reject(1, "duplicate", f"{name} has the same text file as {twin}", file=str(file))
        elif suffix_of((words := folder / _choose(file, beside, data)).name) in SUBTITLES:
            yield from read_cues(words, record, data)
        elif suffix_of(words.name) == ".textgrid":
            yield from read_textgrid(words, record, data)
        else:
            text = _TIMIT_SPAN.sub("", read_text(words, data.encoding))
            yield record | {"line": 1, "target": text, "file": str(words)}
    if len(files) > 1 and data.needs_targets:
        yield from _orphans(folders, taken)


def _path_of(location: Location) -> str:
    """Without a URI's options."""
    return location.key if isinstance(location, RemotePath) else str(location)


def _orphans(
    folders: dict[Location, dict[str, list[str]]], taken: dict[tuple[Location, str], str]
) -> Iterator[Note]:
    used = {(folder, name) for folder, stem in taken for name in folders[folder][stem]}
    known = {
        (f, name) for f, stems in folders.items() for names in stems.values() for name in names
    }
    if unused := sorted(str(folder / name) for folder, name in known - used):
        yield Note(
            f"{len(unused):,} text files, such as {unused[0]!r}, have no audio of their name."
        )


def _choose(recording: Location, names: list[str], data: DataConfig) -> str:
    first = min(_KINDS.index(suffix_of(name)) for name in names)
    alike = [name for name in names if suffix_of(name) == _KINDS[first]]
    language = "en" if data.translate else (data.language or "").lower()
    own = _stem(recording.name)
    for stem in (f"{own}.{language}", own):
        if exact := [name for name in alike if _stem(name).lower() == stem.lower()]:
            return exact[0]
    if len(alike) > 1:
        raise UserError(f"{recording} has both {alike[0]} and {alike[1]}. Set data.language.")
    tag = _stem(alike[0])[len(own) + 1 :].lower().partition("-")[0]
    if len(tag) == len(spoken := language.partition("-")[0]) == 2 and tag != spoken:
        raise UserError(
            f"{recording} has only {alike[0]}, and its text should be in {spoken}. "
            "Rename that file, or for English subtitles set data.translate=true."
        )
    return alike[0]


def recordings_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if suffix_of(name) in audio.SUFFIXES]


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    sidecars = defaultdict(list)
    for name in names:
        if suffix_of(name) in _KINDS:
            stem = _stem(name)
            bare = _stem(stem) if suffix_of(stem) in audio.SUFFIXES else _TAG.sub("", stem)
            for key in {stem, bare}:
                sidecars[key].append(name)
    return sidecars


def _stem(name: str) -> str:
    return composed(posixpath.splitext(name)[0])
