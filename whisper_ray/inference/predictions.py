"""Makes the predictions that are still to do, and keeps those that are done."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from whisper_ray import storage
from whisper_ray.data.index import Index, Reject
from whisper_ray.errors import Interrupted, UserError, counted
from whisper_ray.inference import running
from whisper_ray.inference.progress_folder import DONE, LOG
from whisper_ray.job.feeds import PartJoiner
from whisper_ray.job.jobs import Job, PredictionJob
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Event, Predicted
from whisper_ray.runs.progress import Progress
from whisper_ray.storage import OwnedFolder

_FLUSH_EVERY_S = 30


class Predictions:
    """The rows that are done. They are written down as they come, so that a stop loses none."""

    def __init__(self, index: Index, folder: OwnedFolder, terminal: Terminal) -> None:
        self._index = index
        self._folder, self._terminal, self._progress = folder, terminal, Progress(terminal)
        earlier = storage.read_json_lines(folder.path / DONE)
        self._done = {row.pop("position"): row for row in earlier}
        self._flushed = time.monotonic()

    @property
    def is_finished(self) -> bool:
        return len(self._done) == len(self._index)

    def finish(self, resolve: Callable[[], Job], can_resume: bool) -> None:
        """The job is resolved only if there is a row left to do."""
        if self.is_finished:
            return
        if self._done:
            self._terminal.say(f"Going on after {counted(len(self._done), 'row')}.")
        self._job = resolve()
        earlier = ({"position": position, **row} for position, row in self._done.items())
        self._journal = storage.Journal(self._folder, DONE, earlier)
        supervisor = running.InferenceSupervisor(
            self._what_is_left(), self._on_event, self._what_is_left
        )
        try:
            with self._folder.growing(LOG) as log:
                running.run(supervisor, len(self._index), log, self._terminal)
        except KeyboardInterrupt:
            more = (
                "Run the same command to go on."
                if can_resume
                else "With output, they would be kept."
            )
            raise Interrupted(f"Stopped after {counted(len(self._done), 'row')}. {more}") from None
        finally:
            self._journal.close()

    def _what_is_left(self) -> PredictionJob:
        self._left = np.setdiff1d(np.arange(len(self._index)), list(self._done)).astype(np.int64)
        job, feed = self._job, self._job.evaluation
        self._joiner = PartJoiner(job.task)
        return PredictionJob(job.task, job.layout, feed and feed.only(self._left), job.max_restarts)

    def _on_event(self, event: Event) -> None:
        self._progress(event)
        if isinstance(event, Predicted):
            for position, row in zip(self._left[event.positions].tolist(), event.rows, strict=True):
                if whole := self._joiner.add(position, event.part, row):
                    self._done[position] = whole
                    self._journal.append({"position": position, **whole})
        if time.monotonic() - self._flushed > _FLUSH_EVERY_S:
            self._journal.flush()
            self._flushed = time.monotonic()

    def predictions(self, max_rejected: float) -> dict[int, dict[str, Any]]:
        """By position."""
        ids, lost = self._index.table["id"].to_pylist(), len(self._index) - len(self._done)
        if not self._done or lost > max(1, max_rejected * len(ids)):
            raise UserError(
                f"{lost:,} of {len(ids):,} files are damaged. {self.rejects()[-1]['detail']}.\n"
                "Copy them again, or raise data.max_rejected."
            )
        rows = {at: {"id": ids[at], **self._done[at]} for at in sorted(self._done)}
        if self._index.has("file") and not self._index.has("audio"):  # a line's number is its id
            files = self._index.table["file"].to_pylist()
            return {at: row | {"file": files[at]} for at, row in rows.items()}
        return rows

    def rejects(self) -> list[dict[str, Any]]:
        skipped = map(Reject.of, sorted(self._progress.skipped["input"]))
        return [reject.describe() for reject in (*self._index.rejects, *skipped)]
