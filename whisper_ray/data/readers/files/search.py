"""Picks the files of one split in a folder, by its card or by the words in their paths."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.files.card import files_of_config
from whisper_ray.data.readers.files.listing import has_suffix, suffix_of, walk
from whisper_ray.data.rows import Note
from whisper_ray.data.types import Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, children

TO_LABEL = (
    "For audio with no transcripts, a model can write them: "
    "whisper-ray label model=M data.input=FOLDER output=labels"
)
ONLY_TABLES = (".tsv", ".csv", ".jsonl", ".json", ".parquet")
TABLE_SUFFIXES = (*ONLY_TABLES, ".txt")  # which LICENSE.txt has too
_NO_ROWS = ("state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_KINDS_OF_TABLE = ("metadata", "meta", "manifest", "filelist", "list", "data", "split", "set")
_TRAINING = ("train",)
_HELD_OUT = ("dev", "validation", "valid", "val", "eval", "test")
_SPLIT_WORDS = (*_HELD_OUT, *_TRAINING)  # `train_dev` is for evaluation

Found = tuple[list[Location], list[Note]]
"""The files to read, and what the user should know of their choice."""


@dataclass
class Folder:
    """A folder that is searched for one split. It is listed once, and only if it has to be."""

    path: Location
    split: Split
    data: DataConfig

    @cached_property
    def _listing(self) -> tuple[list[str], bool]:
        names = [entry.name for entry in walk(self.path)]
        wanted = split_names(self.split, self.data)
        return files_of_config(self.path, names, self.data.config, wanted)

    @property
    def names(self) -> list[str]:
        """The paths of its files; in a Hugging Face dataset, of those of `data.config`."""
        return self._listing[0]

    @property
    def is_one_split(self) -> bool:
        """Whether the dataset's card has narrowed `names` to the wanted split."""
        return self._listing[1]

    @property
    def on_top(self) -> list[str]:
        return [name for name in self.names if "/" not in name]

    def of_split(self, names: list[str], by_folder: bool = False) -> Found | None:
        """Those of these files that are of the wanted split. None if there are no files."""
        if not names:
            return None
        names, notes = (names, []) if self.is_one_split else self.choose(names, by_folder)
        return [self.path / name for name in names], notes

    def choose(self, names: list[str], by_folder: bool = False) -> tuple[list[str], list[Note]]:
        """By the words in their paths.

        With `by_folder`, a file's own name does not count: a clip may be called `test.wav`.
        """
        folder, split, data = self.path, self.split, self.data
        groups: dict[str, list[str]] = {}
        for name in names:
            path = (posixpath.dirname(name) if by_folder else name).lower()
            groups.setdefault(_split_in(path, data), []).append(name)
        wanted = split_names(split, data)
        chosen = next((word for word in wanted if word in groups), None)
        if chosen is None and not data.split and ("" in groups or len(groups) == 1):
            chosen = "" if "" in groups else next(iter(groups))
        if chosen is None:
            has = ", ".join(filter(None, groups)) or "none"
            raise UserError(
                f"{folder} has no split named {' or '.join(wanted)}. Its splits: {has}. "
                f"Name one, as in data.{split}.split=NAME, or give its own path."
            )
        notes = []
        if chosen and chosen not in wanted:
            notes.append(f"{folder} has only a {chosen} split, and data.{split} is that.")
        if (chosen and "" in groups) or (not chosen and len(groups) > 1):
            others = groups[""] if chosen else [n for word in groups if word for n in groups[word]]
            notes.append(
                f"{len(others):,} files in {folder}, such as {others[0]}, are not of the split "
                f"that data.{split} reads."
            )
        if chosen and len(sets := sorted({_up_to(chosen, name) for name in groups[chosen]})) > 1:
            notes.append(
                f"data.{split} joins {', '.join(sets[:6])}{', ...' * bool(sets[6:])}. "
                "For one alone, give its own path, or set data.config."
            )
        return groups[chosen], list(map(Note, notes))

    def named_table(self, stems: Sequence[str]) -> Found | None:
        """The first that it has. A table of the split comes before one of all the rows."""
        if self.data.config or not (table := named_table(self.path, stems)):
            return None
        is_of_all = table.name.lower().startswith(("validated", "metadata"))
        return [(is_of_all and self.split != "input" and self.table_of_split()) or table], []

    def table_of_split(self) -> Location | None:
        """One such as `metadata_val.csv` or `train_list.txt`, but not `train_log.csv`."""
        parts = product(split_names(self.split, self.data), _KINDS_OF_TABLE, "_-.")
        stems = ((kind + mark + word, word + mark + kind) for word, kind, mark in parts)
        return named_table(self.path, list(chain(*stems)))

    def holds_no_corpus(self, stems: Sequence[str]) -> UserError:
        message = (
            f"{self.path} has no table named {' or '.join(stems)}, and no layout that is known. "
            f"It holds {', '.join(self.on_top[:8]) or 'no file'}.\n"
            "Give the path of one table; docs/data.md lists the formats."
        )
        if any(suffix_of(name) in audio.SUFFIXES for name in self.names):
            message += f"\n{TO_LABEL}"
        if any(suffix_of(name) == ".py" for name in self.names):
            message += (
                "\nA dataset's script is never run. For one on the Hub, try its Parquet copy: "
                "hf://datasets/OWNER/NAME@~parquet, with data.config."
            )
        return UserError(message)


def named_table(folder: Location, stems: Sequence[str]) -> Location | None:
    """The table in a folder that has the first of these names."""
    files = {file.name.lower(): file for file in children(folder)}
    names = (s + suffix + gz for gz in ("", ".gz") for s in stems for suffix in TABLE_SUFFIXES)
    return next((files[name] for name in names if name in files), None)


def tables_among(names: list[str]) -> list[str]:
    return [name for name in names if has_suffix(name, ONLY_TABLES) and not name.endswith(_NO_ROWS)]


def shards_among(names: list[str]) -> list[str]:
    """The Parquet and Arrow files that hold a dataset's rows."""
    shards = (name for name in names if suffix_of(name) in (".parquet", ".arrow"))
    # `map` leaves its results beside a saved dataset, and audiofolder may list clips in Parquet.
    return [n for n in shards if not posixpath.basename(n).startswith(("cache-", "metadata."))]


def split_names(split: Split, data: DataConfig) -> tuple[str, ...]:
    """The words that may name the split, the likeliest first."""
    if data.split:
        return (data.split.lower(),)
    return _TRAINING if split == "train" else _HELD_OUT


def _up_to(word: str, name: str) -> str:
    """The path as far as the part that has this word, less the numbers of a shard."""
    end = name.find("/", name.lower().find(word))
    return name[:end] if end > 0 else re.sub(r"\d+", "N", name)


def _split_in(path: str, data: DataConfig) -> str:
    if data.split and re.search(rf"(?<![a-z0-9]){re.escape(data.split.lower())}(?![a-z0-9])", path):
        return data.split.lower()
    parts = (re.findall(r"[a-z]+", part) for part in path.split("/"))
    return next((word for words in parts for word in _SPLIT_WORDS if word in words), "")
