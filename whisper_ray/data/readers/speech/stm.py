"""NIST's STM, as in TED-LIUM: `recording channel speaker start end <label> words` on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.audio_paths import with_audio
from whisper_ray.data.readers.files.search import Folder, Found
from whisper_ray.data.readers.files.textfile import read_lines
from whisper_ray.data.rows import Clip, Note, Record, Reject
from whisper_ray.locations import Location

_LABEL = re.compile(r"^<[^<>]*>\s*")
_NO_WORDS = "ignore_time_segment_in_scoring"
_CHANNELS = {"a": 0, "1": 0, "b": 1, "2": 1}
_AUDIO_FOLDERS = ("sph", "wav", "wavs", "flac", "audio")


class Stm(Reader):
    suffixes = (".stm",)
    is_preferred = False

    def search(self, folder: Folder) -> Found | None:
        return super().search(folder) if self.data.reads_targets else None

    def read_together(self, root: Location, files: list[Location]) -> Iterator[Record]:
        folders = list(dict.fromkeys(file.parent for file in files))
        beside = [folder.parent / name for folder in folders for name in _AUDIO_FOLDERS]
        clips = (clip for file in files for clip in self._segments(file))
        return with_audio(clips, [*folders, *beside], self.data)

    def _segments(self, file: Location) -> Iterator[Record]:
        channels: dict[str, set[str]] = defaultdict(set)
        for _, (name, channel, *_) in self._rows(file):
            channels[name].add(channel.lower())
        gaps = 0
        for line, (name, channel, speaker, start, end, words) in self._rows(file):
            words = _LABEL.sub("", words.strip())
            if not end:
                detail = "the line is not `recording channel speaker start end words`"
                yield Reject(line, "malformed", detail, file=str(file))
            elif words.lower() == _NO_WORDS or speaker.lower() == "inter_segment_gap":
                gaps += 1
            else:
                clip = Clip(line, f"{name}@{start[:20]}", words, name, str(file), speaker=speaker)
                # A lone first channel is the whole recording, as most writers mean it.
                if channel.lower() in _CHANNELS and channels[name] & {"b", "2"}:
                    clip.channel = _CHANNELS[channel.lower()]
                yield clip.cut(start, end)
        if gaps:
            yield Note(f"{file}: {gaps:,} segments are marked as having no transcript.")

    def _rows(self, file: Location) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(read_lines(file, self.data.encoding), 1):
            if (fields := line.split(maxsplit=5)) and not fields[0].startswith(";;"):
                yield number, fields + [""] * (6 - len(fields))
