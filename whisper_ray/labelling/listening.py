"""Has the model listen to what it has not yet heard, and keeps that on disk as it comes.

What was heard is filed under the audio's own digest. So a stop loses seconds, and a corrected
transcript or a new recording needs no second hearing of the rest.
"""

import json
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from whisper_ray.data.index import Index, fingerprint_of
from whisper_ray.data.rows import Reject
from whisper_ray.errors import Interrupted
from whisper_ray.inference import running
from whisper_ray.job.jobs import Job, PredictionJob
from whisper_ray.labelling.task import LabellingTask
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Event, Predicted
from whisper_ray.runs.progress import Progress
from whisper_ray.storage import OwnedFolder, json_lines, read_json_lines

LOG = "label.log"
Resolve = Callable[[LabellingTask, Index], Job]

_FLUSH_EVERY_S = 10
_CHUNK = re.compile(r"\d{6,}\.jsonl")
_WHAT_IS_HEARD = ("digest", "start", "length", "channel", "language", "target")


@dataclass
class Heard:
    """What a model made of each part of each row of an index."""

    task: LabellingTask
    index: Index
    folder: OwnedFolder
    store: sqlite3.Connection
    rejects: list[Reject] = field(default_factory=list)
    _unwritten: list[dict[str, Any]] = field(default_factory=list)
    _flushed: float = field(default_factory=time.monotonic)

    @classmethod
    @contextmanager
    def open(
        cls, task: LabellingTask, index: Index, folder: OwnedFolder, with_targets: bool = False
    ) -> Iterator["Heard"]:
        """Unless they are to be scored, transcripts stay with the driver."""
        if not with_targets:
            at, blank = index.table.column_names.index("target"), pa.repeat("", len(index))
            index = replace(index, table=index.table.set_column(at, "target", blank))
        with closing(sqlite3.connect("")) as store:  # a temporary file, so that memory stays flat
            store.execute("CREATE TABLE heard (key TEXT PRIMARY KEY, row TEXT)")
            heard = cls(task, index, folder, store)
            for name in filter(_CHUNK.fullmatch, folder.names()):
                heard._keep(read_json_lines(folder.path / name))
            yield heard

    def listen(self, resolve: Resolve, terminal: Terminal) -> None:
        if all(
            self._has(at, part) for at, count in enumerate(self._parts) for part in range(count)
        ):
            return
        job, progress = resolve(self.task, self.index), Progress(terminal)

        def on_event(event: Event) -> None:
            progress(event)
            if isinstance(event, Predicted):
                keys = (self._key(at, event.part.number) for at in event.positions)
                rows = [{"key": key, **row} for key, row in zip(keys, event.rows, strict=True)]
                self._keep(rows)
                self._unwritten += rows
            if time.monotonic() - self._flushed > _FLUSH_EVERY_S:
                self._flush()

        def what_is_left() -> Job:
            """Whole batches, so that each is computed as it would have been with no stop."""
            assert job.evaluation
            batches = enumerate(job.evaluation.batches)
            left = [
                n for n, (rows, part) in batches if not all(self._has(at, part[0]) for at in rows)
            ]
            feed = replace(job.evaluation, wanted=tuple(left))
            return PredictionJob(job.task, job.layout, feed, job.max_restarts)

        try:
            with self.folder.growing(LOG) as log:
                supervisor = running.InferenceSupervisor(what_is_left(), on_event, what_is_left)
                running.run(supervisor, sum(self._parts), log, terminal)
        except KeyboardInterrupt:
            raise Interrupted(
                f"Stopped. What was heard is in {self.folder.path}, to go on from."
            ) from None
        finally:
            self._flush()
        self.rejects = list(map(Reject.of, sorted(progress.skipped["input"])))

    def of(self, position: int) -> dict[str, Any] | None:
        """None if any of the row could not be decoded."""
        parts = [self._get(position, part) for part in range(self._parts[position])]
        if not all(parts):
            return None
        rows = [json.loads(str(part)) for part in parts]
        return rows[0] if len(rows) == 1 else self.task.join_parts(rows)

    @cached_property
    def _parts(self) -> list[int]:
        return list(self.task.count_parts(self.index).tolist())

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each one's key, which stands for all that its result depends on."""
        spec, names = self.task.spec, list(filter(self.index.has, _WHAT_IS_HEARD))
        how = (self.task.model.digest(), spec.decode, spec.network.beams, spec.network.max_tokens)
        listener, table = fingerprint_of(*how), self.index.table.select(names)
        rows = (row for batch in table.to_batches(2**12) for row in batch.to_pylist())
        keys = (fingerprint_of(listener, *map(row.get, _WHAT_IS_HEARD)) for row in rows)
        return np.fromiter(keys, "S16", len(self.index))

    def _key(self, position: int, part: int) -> str:
        return f"{self._rows[position].decode()}-{part}-of-{self._parts[position]}"

    def _get(self, position: int, part: int) -> str | None:
        found = self.store.execute(
            "SELECT row FROM heard WHERE key = ?", [self._key(position, part)]
        )
        return next((str(row) for (row,) in found), None)

    def _has(self, position: int, part: int) -> bool:
        return self._get(position, part) is not None

    def _keep(self, rows: list[dict[str, Any]]) -> None:
        pairs = ((row["key"], json.dumps(row)) for row in rows)
        self.store.executemany("INSERT OR IGNORE INTO heard VALUES (?, ?)", pairs)

    def _flush(self) -> None:
        if self._unwritten:
            count = sum(map(bool, map(_CHUNK.fullmatch, self.folder.names())))
            self.folder.write(f"{count + 1:06}.jsonl", json_lines(self._unwritten))
        self._unwritten, self._flushed = [], time.monotonic()
