"""The `Reader` that each format subclasses, and how a list of them searches a folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.listing import is_pattern, matching
from whisper_ray.data.readers.files.search import Folder, Found, split_names
from whisper_ray.data.rows import Record
from whisper_ray.data.types import Split
from whisper_ray.locations import Location


@dataclass
class Reader:
    """Reads one format, for one split. Most formats need only `suffixes` and `read`."""

    split: Split
    data: DataConfig

    suffixes: ClassVar[tuple[str, ...]] = ()
    """How the names of its files end, in lower case."""
    is_preferred: ClassVar[bool] = True
    """Whether its files, at the top of a folder, come before all but a table named for a split."""
    implies_task: ClassVar[bool] = True
    """Whether a corpus that it claims is surely for its task. If not, the columns decide."""

    def read(self, file: Location) -> Iterator[Record]:
        """A `Clip`, a `Pair` or a `Reject` for every row, in the same order each time."""
        raise NotImplementedError

    def find(self, names: list[str]) -> list[str]:
        """Its files among those of a folder, whose names are paths from that folder."""
        return [name for name in names if name.lower().endswith(self.suffixes)]

    def claims(self, file: Location) -> bool:
        """Whether this file is of its format."""
        return bool(self.find([file.name]))

    def companions(self, file: Location) -> list[Location]:
        """The other files, audio aside, that it would open if it were given this one.

        A change to any of them makes a stored index stale. It is asked about files of every format.
        """
        return []

    def search(self, folder: Folder) -> Found | None:
        """Its files of the wanted split in a folder."""
        return folder.of_split(self.find(folder.names))

    def table_names(self) -> tuple[str, ...]:
        """Of a task's last reader: a folder's table of such a name comes before any search."""
        return split_names(self.split, self.data)

    def root_of(self, path: Location) -> Location:
        """Of a task's last reader: the folder to search, if it is not the given one."""
        return path

    def take(self, path: Location) -> Found | None:
        """The files to `read`, if it takes the given file or folder ahead of any search."""
        return None

    def read_together(self, root: Location, files: list[Location]) -> Iterator[Record] | None:
        """In place of `read`, for a format whose files cannot be read one by one."""
        return None


def files_of(readers: list[Reader], path: Location) -> Found:
    """The files of the readers' split that a file, a folder or a pattern means."""
    if is_pattern(path):
        return matching(path), []
    if not path.is_dir():
        return [path], []
    folder = Folder(path, readers[-1].split, readers[-1].data)
    found = chain(
        [folder.named_table(names := readers[-1].table_names())],
        (folder.of_split(reader.find(folder.on_top)) for reader in readers if reader.is_preferred),
        (reader.search(folder) for reader in readers),
    )
    if first := next(filter(None, found), None):
        return first
    raise folder.holds_no_corpus(names)
