"""Lists the formats, and reads a file, folder or pattern with the reader that claims it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pkgutil import resolve_name

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.base import Reader, files_of
from whisper_ray.data.readers.files.search import Found
from whisper_ray.data.rows import Note, Record, Reject
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

# By task, as `module:Class`. A file goes to the first reader that claims it; `files_of` says how
# a folder is searched. Each task's last reader takes any file for a table, so a new one goes above.
READERS = {
    "retrieval": [
        "text.beir:Beir",
        "text.pairs:DocumentTable",
    ],
    "speech": [
        "custom:RegisteredReaders",
        "speech.kaldi:Kaldi",
        "speech.lhotse:Lhotse",
        "speech.librispeech:LibriSpeech",
        "speech.huggingface:HuggingFace",
        "speech.commonvoice:CommonVoice",
        "speech.manifest:ManifestFinder",
        "speech.webdataset:WebDataset",
        "speech.sidecars:Sidecars",
        "speech.manifest:OnlyTableFinder",
        "speech.stm:Stm",
        "speech.sidecars:TextGridFinder",
        "speech.manifest:ClipTable",
    ],
    "text": [
        "text.aligned:AlignedFiles",
        "text.pairs:PairTable",
    ],
}

Rows = tuple[Location, Iterator[Record]]
"""What to call a corpus, which is its file if it has only one, and its rows."""


def readers_of(task: str, split: Split, data: DataConfig) -> list[Reader]:
    return [resolve_name(f"{__package__}.{name}")(split, data) for name in READERS[task]]


def companions_of(file: Location, split: Split, data: DataConfig) -> list[Location]:
    """Every other file, audio aside, that any reader would open with this one."""
    readers = (reader for task in READERS for reader in readers_of(task, split, data))
    return [other for reader in readers for other in reader.companions(file)]


def read_corpus(task: str, path: Location, split: Split, data: DataConfig) -> Rows:
    """With the task's readers."""
    readers = readers_of(task, split, data)
    for reader in readers:
        if found := reader.take(path):
            return _each_file(path, found, reader.read)

    def reader_of(file: Location) -> Reader:
        return next((reader for reader in readers if reader.claims(file)), readers[-1])

    root = readers[-1].root_of(path) if (is_folder := path.is_dir()) else path.parent
    files, notes = files_of(readers, root if is_folder else path)
    if not files:
        raise UserError(f"No file matches {path}. Check the pattern.")
    if rows := reader_of(files[0]).read_together(root, files):
        return path, chain(notes, rows)
    return _each_file(path, (files, notes), lambda file: reader_of(file).read(file))


read_speech = partial(read_corpus, "speech")
read_pairs = partial(read_corpus, "text")
read_retrieval = partial(read_corpus, "retrieval")


def _each_file(path: Location, found: Found, read: Callable[[Location], Iterator[Record]]) -> Rows:
    files, notes = found

    def naming_their_files() -> Iterator[Record]:
        for file in files:
            for row in read(file):
                if isinstance(row, Reject):
                    row = row._replace(file=row.file or str(file))
                elif not isinstance(row, Note):
                    row.file = row.file or str(file)
                yield row

    name, rows = (path, naming_their_files()) if files[1:] else (files[0], read(files[0]))
    return name, chain(notes, rows)
