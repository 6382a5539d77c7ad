"""The index: where each example is, how long it is, and why any row was rejected."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from whisper_ray.errors import UserError
from whisper_ray.locations import Location
from whisper_ray.task import Example, OnRows

_CHUNK_ROWS = 2048  # measured, and so tokenized, at once
_REJECTS_REPORTED = 100
_FINGERPRINTED = ("id", "source", "target", "language", "length")  # stored runs depend on this


class Reject(NamedTuple):
    line: int
    reason: str  # one of a few fixed words, to count by
    detail: str
    remedy: str = ""
    file: str = ""  # where a corpus has several

    def describe(self) -> dict[str, Any]:
        where = {"file": self.file} if self.file else {}
        return where | {"line": self.line, "reason": self.reason, "detail": self.detail}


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

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def examples(self, positions: Sequence[int] | np.ndarray) -> list[Example]:
        return list(self.table.take(np.asarray(positions, np.int64)).to_pylist())

    def column(self, name: str) -> np.ndarray:
        return np.asarray(self.table[name]) if len(self) else np.zeros(0)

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
        return {
            "path": str(self.path),
            "rows": len(self) + len(self.rejects),
            "kept": len(self),
            "rejected": dict(Counter(reject.reason for reject in self.rejects)),
            "rejects": [reject.describe() for reject in self.rejects[:_REJECTS_REPORTED]],
            "first": self.sample(),
            "hours": 0.0,
            **self.facts,
            "notes": self.notes,
            "fingerprint": self.fingerprint,
        }

    def require_usable(self, max_rejected: float) -> None:
        rows = len(self) + len(self.rejects)
        if not rows:
            raise UserError(f"{self.path} has no rows. Give a table that has some.")
        if not len(self) or len(self.rejects) > max_rejected * rows:
            raise UserError(self._explain_rejects(rows, max_rejected))
        if self.problems:
            raise UserError("\n".join(self.problems))

    def _explain_rejects(self, rows: int, max_rejected: float) -> str:
        lines = []
        for reason, count in Counter(reject.reason for reject in self.rejects).most_common():
            first = next(reject for reject in self.rejects if reject.reason == reason)
            more = f" (and {count - 1:,} more of {rows:,} rows)" if count > 1 else ""
            where = f"{first.file or self.path}, line {first.line}"
            lines += [f"{where}: {first.detail}{more}.", first.remedy]
        if len(self):
            lines.append(
                f"{len(self.rejects) / rows:.0%} of the rows are unusable, and the limit is "
                f"{max_rejected:.0%}. Mend them, or raise data.max_rejected to go on without them."
            )
        return "\n".join(filter(None, lines))


def build_index(
    path: Location,
    records: Iterable[Example | Reject],
    measure: Callable[[list[Example]], Iterable[Example | Reject]],
    on_rows: OnRows = None,
) -> Index:
    """`measure` adds the lengths to a chunk of records, or rejects some of them."""
    tables: list[pa.Table] = []
    rejects: list[Reject] = []
    digest = hashlib.sha256()

    def set_rejects_aside(rows: Iterable[Example | Reject]) -> list[Example]:
        kept: list[Example] = []
        for row in rows:
            rejects.append(row) if isinstance(row, Reject) else kept.append(row)
        return kept

    remaining = iter(records)
    while chunk := list(islice(remaining, _CHUNK_ROWS)):
        if examples := set_rejects_aside(measure(set_rejects_aside(chunk))):
            tables.append(_as_table(examples))
            content = [[example.get(key) for key in _FINGERPRINTED] for example in examples]
            digest.update("".join(map(json.dumps, content)).encode())
        if on_rows:
            on_rows(sum(map(len, tables)) + len(rejects))
    table = pa.concat_tables(tables).combine_chunks() if tables else pa.table({})
    return Index(path, table, sorted(rejects), digest.hexdigest()[:16])


def _as_table(examples: list[Example]) -> pa.Table:
    """With 64-bit offsets: a plain string column ends at 2 GB."""
    table = pa.Table.from_pylist(examples)
    fields = (f.with_type(pa.large_string()) if f.type == pa.string() else f for f in table.schema)
    return table.cast(pa.schema(fields))
