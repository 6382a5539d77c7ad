"""Writes a training run down as its events arrive: in its folder, and in MLflow."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from whisper_ray import storage
from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.config.sources import nested
from whisper_ray.data.index import Reject
from whisper_ray.data.types import Skip
from whisper_ray.errors import UserError, WhisperRayError, counted
from whisper_ray.job.inputs import JobInputs
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.job.trained_rows import write_trained_rows
from whisper_ray.locations import with_retries
from whisper_ray.redaction import without_secrets
from whisper_ray.reporting.page import of_run, write_report
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs import outcome, publishing
from whisper_ray.runs.events import Event, Saved, Scored, ShardWritten, Skipped, Stepped
from whisper_ray.runs.identity import PASS_SETTINGS, changes_in, identify
from whisper_ray.runs.progress import Progress
from whisper_ray.runs.publishing import Publisher
from whisper_ray.storage.provenance import provenance
from whisper_ray.storage.run_folder import as_yaml, checkpoint_folder, remove_checkpoint

_SKIPS_ALWAYS_BORNE = 10  # so that one bad file does not end a small run
_FLUSH_EVERY_S = 60
_HURRIED_S = 5.0
_NOT_STORED = ("overwrite", "hardware.", "tune.", "check.", "predict.", "export.")


@dataclass(frozen=True)
class SweepContext:
    """What a sweep knows on behalf of its trials."""

    key: str
    tags: dict[str, Any]
    baseline: dict[str, float] | None


class Recorder:
    def __init__(
        self,
        job: TrainingJob,
        inputs: JobInputs,
        terminal: Terminal,
        check_lock: Callable[[], None],
        sweep: SweepContext | None = None,
    ) -> None:
        self._job, self._terminal = job, terminal
        self._inputs, self._corpora = inputs, inputs.corpora
        self._folder, self._check_lock, self._sweep = job.folder, check_lock, sweep
        self._progress = Progress(terminal)
        self._flushed = time.monotonic()

    def __enter__(self) -> "Recorder":
        job, folder = self._job, self._folder
        identity, earlier = identify(job.settings, self._inputs), folder.read_record() or {}
        is_same = earlier.get("steps") == self._job.steps and not changes_in(
            earlier["identity"], identity, self._inputs
        )
        self._continues = bool(self._job.resume_from or is_same)
        self._record: dict[str, Any] = {"mlflow_key": uuid.uuid4().hex, "steps": self._job.steps}
        self._record |= (earlier if self._continues else {}) | {"identity": identity}
        self._has_moved_on = False
        if not self._continues:  # before the record that they would seem to belong to
            outdated = (folder.result, folder.report, folder.metrics, folder.baseline)
            folder.files.remove(*(file.name for file in (*outdated, folder.predictions)))
        folder.files.remove_leftovers()
        tags = self._sweep.tags if self._sweep else provenance()
        corpora = {f"data.{k}.fingerprint": v.fingerprint for k, v in self._corpora.items() if v}
        self._update_record(
            eval_every=job.eval.every or job.eval.at,
            plan=self._job.record.plan,
            tags=tags | corpora,
            mlflow_parent_key=self._sweep and self._sweep.key,
            mlflow_pending=True,
        )
        write_trained_rows(folder, self._inputs.trained_spans())
        self._publisher = Publisher(folder, job.record.mlflow, self._record, self._terminal.warn)
        self._record["mlflow_run_id"] = self._publisher.tracker.run_id
        try:
            self.begin(self._job)
        except KeyboardInterrupt:  # `close` will not follow, and a later edit must be noticed
            folder.files.adopt([folder.metrics.name, folder.rejected.name])
            raise
        self._publisher.describe(self._record)
        return self

    def begin(self, job: TrainingJob) -> TrainingJob:
        """Goes back to the job's checkpoint, and adds to the job what the record knows."""
        self._job, folder, start = job, self._folder, uuid.uuid4().hex
        self._check_lock()
        earlier = storage.read_json_lines(folder.metrics) if self._continues else []
        # What came after the checkpoint will be done, and written, again.
        self._rows = [row for row in earlier if row["step"] <= job.steps_done]
        if self._sweep and self._sweep.baseline and not self._rows:
            self._rows = [{"step": 0} | {f"eval_{k}": v for k, v in self._sweep.baseline.items()}]
        self._examples_seen = sum(row.get("examples", 0) for row in self._rows)
        passes = {key: job.settings[key] for key in PASS_SETTINGS}
        self._update_record(start=start, passes=passes, config=self._settings())
        self._write_config()
        self._metrics = storage.Journal(folder.files, folder.metrics.name, self._rows)
        self._continues = True
        for row in self._rows:  # a kill may have come before MLflow had them
            self._publisher.log(row)
        self._rewind_rejects()
        self._shards: dict[int, list[ShardWritten]] = defaultdict(list)
        self.last_step = self.saved_step = job.steps_done
        self._history = outcome.history_in(self._rows, job.eval, self._corpora["eval"])
        exported = self._record.get("model_step") if folder.has_model() else None
        return replace(
            job,
            history=self._history,
            has_baseline=job.has_baseline or outcome.scores_at(self._rows, 0) is not None,
            exported_step=exported if exported and exported <= job.steps_done else None,
            start=start,
        )

    def _update_record(self, **changes: Any) -> None:
        self._record |= changes
        self._folder.write_record(self._record)

    def _write_config(self) -> None:
        files, file = self._folder.files, self._folder.config
        if files.is_edited(file.name):
            self._terminal.warn(f"{file} has your edits, and is kept. run.json has the settings.")
        else:
            files.write(file.name, as_yaml(self._settings()))

    def _settings(self) -> dict[str, Any]:
        """As `config.yaml` has them."""
        settings = self._job.settings
        if settings["mlflow.uri"]:
            settings["mlflow.uri"] = without_secrets(self._publisher.uri)
        stored = (key for key in settings if not key.startswith(_NOT_STORED))
        return nested({key: settings[key] for key in stored if settings[key] is not None})

    def _rewind_rejects(self) -> None:
        earlier = storage.read_json_lines(self._folder.rejected) if self._rows else []
        in_run = [row for row in earlier if row.get("in_run")]
        self._skipped = {(row["split"], row["line"], row["detail"]) for row in in_run}
        rejects = [
            {"split": split, **reject.describe()}
            for split, index in self._corpora.items()
            for reject in (index.rejects if index else [])
        ]
        self._rejects = storage.Journal(
            self._folder.files, self._folder.rejected.name, rejects + in_run
        )

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        self.close("KILLED" if stopped else "FAILED" if error else "FINISHED")

    def close(self, status: str, tags: dict[str, Any] | None = None) -> None:
        """`status` is MLflow's. A sweep has its own ways of waiting for a slow server."""
        patience = _HURRIED_S if self._sweep or status == "KILLED" else publishing.PATIENCE_S
        self._record["tags"] |= tags or {}
        with suppress(OSError, WhisperRayError):  # or it would hide the error that ends the run
            if status == "FINISHED" or isinstance(self._folder.path, Path) or self._sweep:
                self._record |= self._publisher.close(status, self._record, patience)
                self._flush()
                self._metrics.close()
                self._rejects.close()
                publishing.remember(self._folder, self._record)
            else:  # the storage may be what failed, and would be waited for all over again
                self._publisher.tracker.close(status, patience)
        if self._record["mlflow_pending"] and status == "FINISHED" and not self._sweep:
            self._terminal.warn(publishing.explain_missing(self._publisher.uri))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Those of `metrics.jsonl`."""
        return self._rows

    def __call__(self, event: Event) -> None:
        self._progress(event)
        if isinstance(event, Stepped | Saved) and not self._has_moved_on:
            # Only now: until its checkpoint has proved sound, a finished run stays finished.
            self._has_moved_on = True
            self._folder.files.remove(self._folder.result.name, self._folder.report.name)
            self._update_record(steps=self._job.steps)
        match event:
            case Stepped(step):
                values = {k: v for k, v in asdict(event).items() if k != "step" and v is not None}
                self._examples_seen += event.examples
                values["examples_seen"] = self._examples_seen
                self._write(step, values | {"examples_per_second": event.examples / event.seconds})
                self.last_step = step
            case Scored() if event.occasion != "unblended":
                self._record_scores(event)
            case Skipped(split, skip):
                self._record_skip(split, skip)
            case ShardWritten():
                self._commit_when_whole(event)
            case Saved(step):
                self._update_record(model_step=step)
        if time.monotonic() - self._flushed > _FLUSH_EVERY_S:
            self._flush()

    def _write(self, step: int, values: dict[str, float]) -> None:
        self._rows.append({"step": step, **values})
        self._metrics.append(self._rows[-1])
        self._publisher.log(self._rows[-1])

    def _flush(self) -> None:
        self._check_lock()
        self._metrics.flush()
        self._rejects.flush()
        self._flushed = time.monotonic()

    def _record_scores(self, scored: Scored) -> None:
        step, prefix = scored.step, "eval_" if scored.is_whole else "sample_"
        if outcome.scores_at(self._rows, step, prefix) is None:
            self._write(step, {prefix + name: value for name, value in scored.metrics.items()})
        if scored.occasion == "interim":
            self._history = self._history.with_scores(step, scored.metrics)
        folder, rows = self._folder, storage.json_lines(scored.predictions)
        folder.files.write(folder.predictions.name, rows)
        if scored.occasion == "baseline":
            folder.files.write(folder.baseline.name, rows)
        self._update_record(predictions_step=step)
        self._flush()
        scores = ", ".join(f"{name} {value:.4g}" for name, value in scored.metrics.items())
        self._terminal.say(f"After {counted(step, 'update')}: {scores}")

    def _record_skip(self, split: str, skip: Skip) -> None:
        reject = Reject.of(skip)
        if (key := (split, skip.line, reject.detail)) in self._skipped:
            return
        self._skipped.add(key)
        self._rejects.append({"split": split, **reject.describe(), "in_run": True})
        rows, lost = len(self._corpora[split] or ()), sum(of == split for of, *_ in self._skipped)
        if lost > max(_SKIPS_ALWAYS_BORNE, self._job.task.spec.data.max_rejected * rows):
            self._flush()
            raise UserError(
                f"In data.{split}, {lost:,} of {rows:,} files have proved undecodable; they are "
                f"in {self._folder.rejected}.\nCopy them again, or raise data.max_rejected."
            )

    def _commit_when_whole(self, written: ShardWritten) -> None:
        """Here and not in a worker, so that no checkpoint is ever ahead of `metrics.jsonl`."""
        job, step = self._job, written.step
        self._shards[step].append(written)
        if len(self._shards[step]) < written.ranks:
            return
        parts, folder = self._shards.pop(step), checkpoint_folder(self._folder.checkpoints, step)
        if not all(part.is_finite for part in parts):  # it would push out those that are good
            remove_checkpoint(folder)
            return
        self._flush()
        shards = sorted((part.shard for part in parts), key=lambda shard: shard.file)
        checkpoint = Checkpoint(folder, step, written.counters, shards)
        best = self._history.best if job.keeps_best else None
        with_retries(lambda: checkpoint.commit(job.checkpoint.keep, best), folder, "written")
        self.saved_step = step

    def finish(self, total_seconds: float, restarts: list[str]) -> None:
        """Writes `result.json`. Its `seconds` are this command's; the rest is the whole run's."""
        job, step = replace(self._job, history=self._history), self._record["model_step"]
        result = outcome.summarise(
            job, self._inputs, self._rows, self._progress, step, total_seconds
        )
        result |= {
            "plan": self._job.record.plan,
            "restarts": restarts,
            "skipped": len(self._skipped),
            "mlflow_uri": without_secrets(self._publisher.uri),
            "mlflow_run_id": self._publisher.tracker.run_id,
        }
        self._flush()
        if not self._sweep:
            self._terminal.begin("Writing the report")
            page = partial(
                of_run,
                job.record.report,
                job.task,
                self._corpora,
                self._folder,
                result,
                audited=self._inputs.findings,
            )
            files, name = self._folder.files, self._folder.report.name
            result["report"] = write_report(files, name, page, self._terminal.warn)
        self._folder.files.write(self._folder.result.name, storage.json_document(result))
