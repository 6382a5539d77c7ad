"""LibriSpeech: in each chapter's folder, a `.trans.txt` of `id TEXT` lines beside the clips."""

from collections.abc import Iterator

from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.audio_paths import with_audio
from whisper_ray.data.readers.files.textfile import read_lines
from whisper_ray.data.rows import Clip, Record
from whisper_ray.locations import Location


class LibriSpeech(Reader):
    suffixes = (".trans.txt",)

    def read(self, file: Location) -> Iterator[Record]:
        lines = enumerate(map(str.split, read_lines(file, self.data.encoding)), 1)
        clips = (
            Clip(line, words[0], " ".join(words[1:]), speaker=words[0].partition("-")[0])
            for line, words in lines
            if words
        )
        return with_audio(clips, [file.parent], self.data)
