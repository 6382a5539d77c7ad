"""The index: where each example is, how long it is, and why any row was rejected."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.rows import Note, Pair, Record, Reject
from whisper_ray.data.types import Example, OnRows
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, locate

_CHUNK_ROWS = 2048  # measured, and so tokenized, at once
_REJECTS_REPORTED, _NOTES_KEPT = 100, 10
_FINGERPRINTED = ("id", "source", "target", "language", "length")  # stored runs depend on this
_FINGERPRINTED_IF_SET = ("start", "channel", "cues", "block")
# Reasons that are no fault in a corpus.
CHOSEN = ("votes", "duration", "overlap", "duplicate", "excluded", "model_labelled", "to_align")


@dataclass
class Index:
    path: Location
    table: pa.Table
    rejects: list[Reject]
    fingerprint: str
    """Changes with the examples' order, names, texts or lengths, and not with their folder."""
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Reasons, other than its rejects, why the corpus cannot be used."""
    weights: tuple[float, ...] = ()
    """Of each value of the `corpus` column, if they are not drawn by size."""
    unaligned: list["Unaligned"] = field(default_factory=list)
    """Recordings that are too long to train on until they have been aligned."""
    prepared: list[Location] = field(default_factory=list)
    """The files of a run that some of its rows come from: alignments, or generated queries."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def examples(self, positions: Sequence[int] | np.ndarray) -> list[Example]:
        return list(self.table.take(np.asarray(positions, np.int64)).to_pylist())

    def some(self, count: int) -> list[Example]:
        """Always the same, whatever the run's seed."""
        return self.examples(np.random.RandomState(0).permutation(len(self))[:count])

    def column(self, name: str) -> np.ndarray:
        return np.asarray(self.table[name]) if len(self) else np.zeros(0)

    def has(self, column: str) -> bool:
        return column in self.table.column_names and self.table[column].null_count < len(self)

    def without(self, rows: np.ndarray, reason: str, detail: str) -> "Index":
        """Rejects the rows that a mask marks. `detail` follows each one's id."""
        if not rows.any():
            return self
        names = [name for name in ("line", "id", "file") if self.has(name)]
        rejects = [
            Reject(row["line"], reason, f"{row['id']} {detail}", file=row.get("file") or "")
            for row in self.table.select(names).filter(rows).to_pylist()
        ]
        return replace(self.part(~rows), rejects=self.rejects + rejects)

    def part(self, rows: np.ndarray) -> "Index":
        fingerprint = fingerprint_of(self.fingerprint, np.packbits(rows).tobytes().hex())
        return replace(self, table=self.table.filter(rows), fingerprint=fingerprint)

    @property
    def audio_digest(self) -> str | None:
        """Changes with any byte of the audio, which the fingerprint does not."""
        if not self.has("digest"):
            return None
        return hashlib.sha256(self.column("digest").astype("<i8").tobytes()).hexdigest()[:16]

    def comparable_texts(self) -> pa.Array:
        """Transcripts or sources, without case, spaces or punctuation."""
        text = pc.utf8_lower(self.table["target" if self.has("audio") else "source"])
        return pc.replace_substring_regex(text, r"[\pP\pS\pZ]+", "").combine_chunks()

    def tables(self) -> list[Location]:
        """The files that it was read from, audio aside."""
        files = pc.unique(self.table["file"]).drop_null().to_pylist() if self.has("file") else []
        return [self.path, *map(locate, {*files, *(r.file for r in self.rejects if r.file)})]

    @property
    def hours(self) -> float:
        return float(self.column("length").sum()) / SAMPLE_RATE / 3600 if self.has("audio") else 0.0

    @property
    def faults(self) -> list[Reject]:
        return [reject for reject in self.rejects if reject.reason not in CHOSEN]

    def some_files(self) -> list[str]:
        """Of those that data tasks will open. Text travels in the index, and has none."""
        if "audio" not in self.table.column_names:
            return []
        examples = self.examples(np.linspace(0, len(self) - 1, 5).astype(int))
        return list(dict.fromkeys(example["audio"] for example in examples))

    def sample(self) -> str | None:
        """The first example, so that a wrongly inferred column is seen at once."""
        if not len(self):
            return None
        (first,) = self.examples([0])
        sides = (first.get("source") or first["id"], first["target"])
        return " -> ".join(repr(side if len(side) <= 70 else f"{side[:70]}...") for side in sides)

    def report(self) -> dict[str, Any]:
        faults_first = sorted(self.rejects, key=lambda reject: reject.reason in CHOSEN)
        return {
            "path": str(self.path),
            "rows": len(self) + len(self.rejects),
            "kept": len(self),
            "rejected": dict(Counter(reject.reason for reject in self.rejects)),
            "rejects": [reject.describe() for reject in faults_first[:_REJECTS_REPORTED]],
            "first": self.sample(),
            **self.facts,
            "hours": self.hours,
            "notes": self.notes,
            "fingerprint": self.fingerprint,
        }

    def require_usable(self, max_rejected: float, or_unaligned: bool = False) -> None:
        rows = len(self) + len(self.rejects)
        if not rows:
            raise UserError(f"{self.path} has no rows. Give a table that has some.")
        is_empty = not (len(self) or (or_unaligned and self.unaligned))
        if is_empty or len(self.faults) > max_rejected * rows:
            raise UserError(self._explain_rejects(rows, max_rejected))
        if self.problems:
            raise UserError("\n".join(self.problems))

    def _explain_rejects(self, rows: int, max_rejected: float) -> str:
        lines = []
        rejects = self.faults if len(self) else self.rejects
        for reason, count in Counter(reject.reason for reject in rejects).most_common():
            first = next(reject for reject in self.rejects if reject.reason == reason)
            more = f" (and {count - 1:,} more of {rows:,} rows)" if count > 1 else ""
            where = f"{first.file or self.path}, line {first.line}"
            lines += [f"{where}: {first.detail}{more}.", first.remedy]
        if len(self):
            lines.append(
                f"{len(rejects) / rows:.0%} of the rows are unusable, and the limit is "
                f"{max_rejected:.0%}. Mend them, or raise data.max_rejected to go on without them."
            )
        return "\n".join(filter(None, lines))


class Unaligned(NamedTuple):
    rows: Index
    name: str
    """Of the folder that their manifest belongs in."""


def fingerprint_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def build_index(
    path: Location,
    records: Iterable[Record],
    measure: Callable[[list[Any]], Iterable[Example | Pair | Reject]],
    on_rows: OnRows = None,
) -> Index:
    """`measure` makes a chunk of clips or pairs into rows of the index, or rejects some of them."""
    tables: list[pa.Table] = []
    rejects: list[Reject] = []
    notes: list[str] = []
    digest, kept = hashlib.sha256(), 0

    def usable(rows: Iterable[Record | Example]) -> Iterator[Any]:
        for row in rows:
            if isinstance(row, Reject):
                rejects.append(row)
            elif isinstance(row, Note):
                notes.append(row.text)
            else:
                yield row

    remaining = iter(records)
    while chunk := list(islice(remaining, _CHUNK_ROWS)):
        measured = usable(measure(list(usable(chunk))))
        if examples := [row.example() if isinstance(row, Pair) else row for row in measured]:
            tables.append(_as_table(examples))
            digest.update("".join(map(_fingerprinted, examples)).encode())
            kept += len(examples)
        if on_rows:
            on_rows(kept + len(rejects))
    rejects.sort(key=lambda reject: (reject.file, reject.line))
    if len(notes) > _NOTES_KEPT:
        notes[_NOTES_KEPT:] = [f"There are {len(notes) - _NOTES_KEPT:,} more notes like those."]
    return Index(path, joined(tables), rejects, digest.hexdigest()[:16], notes=notes)


def joined(tables: list[pa.Table]) -> pa.Table:
    """In one piece, which `take` needs to be quick. It empties `tables`, so as not to hold two."""
    table = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    tables.clear()
    for at, name in enumerate(table.column_names):
        table = table.set_column(at, name, table[name].combine_chunks())
    return table


def _fingerprinted(example: Example) -> str:
    values = list(map(example.get, _FINGERPRINTED))
    if not example.keys().isdisjoint(_FINGERPRINTED_IF_SET):
        values.append({key: example[key] for key in _FINGERPRINTED_IF_SET if key in example})
    return json.dumps(values)


def _as_table(examples: list[Example]) -> pa.Table:
    """With 64-bit offsets: a plain string column ends at 2 GB."""
    names = dict.fromkeys(chain.from_iterable(examples))
    table = pa.table({name: [example.get(name) for example in examples] for name in names})
    fields = (f.with_type(pa.large_string()) if f.type == pa.string() else f for f in table.schema)
    return table.cast(pa.schema(fields))
