"""LibriSpeech: in each chapter's folder, a `.trans.txt` of `id TEXT` lines beside the clips."""

from collections.abc import Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record
from whisper_ray.data.readers.finder import with_audio
from whisper_ray.data.readers.textfile import read_lines
from whisper_ray.locations import Location


def find(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".trans.txt")]


def read_librispeech(file: Location, data: DataConfig) -> Iterator[Record]:
    lines = enumerate((line.split() for line in read_lines(file, data.encoding)), 1)
    records = (
        {"line": line, "id": words[0], "target": " ".join(words[1:])}
        | {"speaker": words[0].partition("-")[0]}
        for line, words in lines
        if words
    )
    return with_audio(records, [file.parent], data)
