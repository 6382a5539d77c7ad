"""Audio files, each with its words in a file of the same name: text, subtitles or a TextGrid."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from whisper_ray import audio
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.listing import composed, names_in, suffix_of
from whisper_ray.data.readers.files.search import TO_LABEL, Folder, Found
from whisper_ray.data.readers.files.textfile import is_text, read_text
from whisper_ray.data.readers.speech.subtitles import read_cues
from whisper_ray.data.readers.speech.textgrid import read_textgrid
from whisper_ray.data.rows import Clip, Note, Record, Reject
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, RemotePath

SUBTITLES = (".srt", ".vtt")
_TIMED = (*SUBTITLES, ".textgrid")
_KINDS = (*SUBTITLES, ".txt", ".lab", ".textgrid")  # the first that a recording has is read
_LISTS = (".tsv", ".csv", ".jsonl", ".stm")
_TIMIT_SPAN = re.compile(r"^0 \d{4,} ")  # in samples
_TAG = re.compile(r"\.([a-z]{2,3}(-\w+)?|original)$", re.IGNORECASE)  # talk.en.srt, a.wav.txt
ByFolder = dict[Location, dict[str, list[str]]]  # each recording's sidecars, by its stem


class Sidecars(Reader):
    """Recordings with their words beside them. Subtitles or a TextGrid may be named instead."""

    suffixes = (*audio.SUFFIXES, *_TIMED)
    is_preferred = False

    def search(self, folder: Folder) -> Found | None:
        """TextGrids do not count here: one may be only the alignment of a table's rows."""
        if self.split == "input" and recordings_among(folder.on_top):
            lists = [name for name in folder.on_top if suffix_of(name) in _LISTS]
            if self.data.reads_targets and lists and not _by_stem(folder.names):
                return None  # their transcripts are in that
            return _every_recording(folder)
        return _with_words(folder, [n for n in folder.names if suffix_of(n) != ".textgrid"])

    def companions(self, file: Location) -> list[Location]:
        stem = composed(file.name.partition(".")[0])
        names = names_in(file.parent, strict=False) if self.claims(file) else []
        return [file.parent / name for name in names if composed(name).startswith(f"{stem}.")]

    def read_together(self, root: Location, files: list[Location]) -> Iterator[Record]:
        folders: ByFolder = {}
        taken: dict[tuple[Location, str], str] = {}
        for line, file in enumerate(files, 1):
            folder, given = file.parent, [file.name] * (suffix_of(file.name) in _TIMED)
            if folder not in folders:
                folders[folder] = _by_stem(names_in(folder))
            recording = _recording_of(file) if given else file
            name = _path_of(recording).removeprefix(_path_of(root)).lstrip("/")
            clip = Clip(line, name, audio=str(recording))
            if not is_text(clip.audio):
                detail = f"the name {name!a} is not UTF-8"
                yield Reject(1, "unsupported", detail, "Rename the file.", watch=(str(root),))
            elif not self.data.reads_targets:
                yield clip
            elif not (beside := given or folders[folder].get(_stem(file.name))):
                detail = f"{name} has no .txt, .srt, .vtt or .TextGrid of its name beside it"
                lacking = Reject(1, "no_text", detail, TO_LABEL, str(file), (str(folder),))
                yield lacking if self.data.needs_targets else clip
            elif (twin := taken.setdefault((folder, _stem(file.name)), name)) != name:
                detail = f"{name} has the same text file as {twin}"
                yield Reject(1, "duplicate", detail, file=str(file))
            else:
                records = self._read_words(words := folder / self._choose(file, beside), clip)
                yield from records if self.data.needs_targets else _as_one(records, words, clip)
        if len(files) > 1 and self.data.reads_targets:
            yield from _orphans(folders, taken)

    def _read_words(self, words: Location, recording: Clip) -> Iterator[Record]:
        if suffix_of(words.name) in SUBTITLES:
            yield from read_cues(words, recording, self.data)
        elif suffix_of(words.name) == ".textgrid":
            yield from read_textgrid(words, recording, self.data)
        else:
            text = _TIMIT_SPAN.sub("", read_text(words, self.data.encoding))
            yield Clip(1, recording.id, text, recording.audio, str(words))

    def _choose(self, recording: Location, names: list[str]) -> str:
        first = min(_KINDS.index(suffix_of(name)) for name in names)
        alike = [name for name in names if suffix_of(name) == _KINDS[first]]
        language = "en" if self.data.translate else (self.data.language or "").lower()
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


class TextGridFinder(Reader):
    """Finds the recordings of a folder that has no table, for `Sidecars` to read."""

    def search(self, folder: Folder) -> Found | None:
        if self.split == "input":
            return _every_recording(folder)
        return _with_words(folder, folder.names)


def _as_one(records: Iterable[Record], words: Location, recording: Clip) -> Iterator[Record]:
    """The whole recording, with a line for each cue. Their times are not trusted."""
    lines = []
    for record in records:
        if isinstance(record, Clip):
            lines.append(record.target)
        else:
            yield (
                Note(f"{words}, line {record.line}: {record.detail}.")
                if isinstance(record, Reject)
                else record
            )
    yield Clip(1, recording.id, "\n".join(lines), recording.audio, str(words))


def _with_words(folder: Folder, names: list[str]) -> Found | None:
    """All the split's recordings, if any has its words beside it."""
    recordings, sidecars = recordings_among(names), _by_stem(names)
    has_words = any(_stem(name) in sidecars for name in recordings)
    return folder.of_split(recordings, by_folder=True) if has_words else None


def _every_recording(folder: Folder) -> Found | None:
    files = [folder.path / name for name in recordings_among(folder.names)]
    return (files, []) if files else None


def _recording_of(subtitles: Location) -> Location:
    stems = (stem := _stem(subtitles.name), _TAG.sub("", stem))
    for name in recordings_among(names_in(subtitles.parent)):
        if _stem(name) in stems:
            return subtitles.parent / name
    raise UserError(f"{subtitles} has no recording of its name beside it. Put one there.")


def _path_of(location: Location) -> str:
    """Without a URI's options."""
    return location.key if isinstance(location, RemotePath) else str(location)


def _orphans(folders: ByFolder, taken: dict[tuple[Location, str], str]) -> Iterator[Note]:
    used = {(folder, name) for folder, stem in taken for name in folders[folder][stem]}
    known = {(f, name) for f, stems in folders.items() for name in chain(*stems.values())}
    if unused := sorted(str(folder / name) for folder, name in known - used):
        count, first = len(unused), unused[0]
        yield Note(f"{count:,} text files, such as {first!r}, have no audio of their name.")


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
