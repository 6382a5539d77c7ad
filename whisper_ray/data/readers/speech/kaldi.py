"""Kaldi folders: `wav.scp` and `text`, with `segments`, `utt2spk` and `utt2lang` if present.

Some Whisper recipes call the list of recordings `audio_paths`.
"""

import posixpath
import re
from collections.abc import Iterator

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files import textfile
from whisper_ray.data.readers.files.audio_paths import with_audio
from whisper_ray.data.readers.files.listing import roots_above
from whisper_ray.data.readers.speech.shell_commands import from_command
from whisper_ray.data.rows import Clip, Record, Reject
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

LISTS = ("wav.scp", "audio_paths")
_OTHERS = ("segments", "text", "utt2spk", "utt2lang")
FILES = (*LISTS, *_OTHERS)

Entries = dict[str, tuple[int, str]]  # by key: the line, and the rest of it


class Kaldi(Reader):
    def find(self, names: list[str]) -> list[str]:
        by_kind = ([name for name in names if posixpath.basename(name) == kind] for kind in LISTS)
        lists = next(filter(None, by_kind), list[str]())
        return [n for n in lists if not re.search(r"(^|/)split\d+(utt)?/", n)]  # jobs' copies

    def claims(self, file: Location) -> bool:
        return file.name in FILES and any((file.parent / name).is_file() for name in LISTS)

    def companions(self, file: Location) -> list[Location]:
        return [file.parent / name for name in FILES if file.name in FILES]

    def read(self, file: Location) -> Iterator[Record]:
        return with_audio(self._utterances(file.parent), roots_above(file), self.data)

    def _utterances(self, folder: Location) -> Iterator[Record]:
        paths = next(folder / name for name in LISTS if (folder / name).is_file())
        if self.data.needs_targets and not (folder / "text").is_file():
            raise UserError(f"{folder} is a Kaldi folder without its `text`. Add that file.")
        words = textfile.first_text(paths, self.data.encoding).partition("\n")[0].split()
        has_no_ids = len(words) == 1 or "/" in "".join(words[:1])  # a path may hold a space
        if paths.name == "audio_paths" and has_no_ids:
            yield from self._line_by_line(paths)
            return
        recordings = self._entries(paths)
        segments, *about = (self._entries(folder / name) for name in _OTHERS)
        listing = str(folder / "segments" if segments else paths)
        utterances, texts = segments or recordings, about[0]
        for name, (line, rest) in utterances.items():
            text, speaker, language = (entries.get(name, (0, ""))[1] for entries in about)
            clip = Clip(line, name, text, file=listing, language=language, speaker=speaker)
            recording, *times = (rest.split() or [""]) if segments else [name]
            if segments and len(times) not in (2, 3):
                yield clip.reject("malformed", "the line is not `utterance recording start end`")
            elif recording not in recordings:
                yield clip.reject("missing", f"{paths.name} has no recording {recording}")
            else:
                clip.channel = int(times[2][:3]) if times[2:] and times[2].isdecimal() else None
                found = _with_source(clip, recordings[recording][1])
                if times and isinstance(found, Clip):
                    found = clip.cut(times[0], "" if times[1].startswith("-1") else times[1])
                yield found
        for name in texts.keys() - utterances.keys():
            detail = f"{name} is not in {posixpath.basename(listing)}"
            yield Reject(texts[name][0], "missing", detail, file=str(folder / "text"))

    def _line_by_line(self, paths: Location) -> Iterator[Record]:
        if self.data.reads_targets and (paths.parent / "text").is_file():
            lines = textfile.paired_lines(paths, paths.parent / "text", self.data.encoding)
        else:
            lines = ((name, "") for name in textfile.aligned_lines(paths, self.data.encoding))
        return (Clip(n, *line, file=str(paths)) for n, line in enumerate(lines, 1) if any(line))

    def _entries(self, file: Location) -> Entries:
        entries: Entries = {}
        lines = textfile.read_lines(file, self.data.encoding) if file.is_file() else ()
        for number, line in enumerate(lines, 1):
            if words := line.split(maxsplit=1):
                if words[0] in entries:
                    raise UserError(
                        f"{file}, line {number}: {words[0][:80]} is also on line "
                        f"{entries[words[0]][0]}. Remove one."
                    )
                entries[words[0]] = number, "".join(words[1:]).strip()
        return entries


def _with_source(clip: Clip, source: str) -> Clip | Reject:
    if re.search(r"\.ark:\d+$", source):
        detail = "its audio is inside a Kaldi archive"
        return clip.reject("unsupported", detail, "Write it out with wav-copy.")
    clip.audio = source
    return from_command(clip, source) if source.endswith("|") else clip
