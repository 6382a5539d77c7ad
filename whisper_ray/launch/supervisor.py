"""What the driver does while workers run: it records their events, and gives each group its job."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from whisper_ray.callbacks import Callback, TrainingEvent
from whisper_ray.checkpoints.manifest import latest_checkpoint
from whisper_ray.errors import RunError, UserError
from whisper_ray.job.jobs import Job, TrainingJob
from whisper_ray.launch.recovery import Crash, with_less_memory
from whisper_ray.locations import Location, with_retries
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Event, FoundDamage, Scored, ShardWritten, Stepped
from whisper_ray.runs.recorder import Recorder
from whisper_ray.storage.run_folder import checkpoint_folder

_OF_AN_UPDATE = ("loss", "learning_rate", "examples", "seconds")


@dataclass
class TrainingSupervisor:
    job: TrainingJob
    recorder: Recorder
    terminal: Terminal
    callback: Callback | None = None
    wants_to_finish: bool = False
    """The run is to end now, as it would after its last update."""
    restarts: list[str] = field(default_factory=list)
    """Each one's cause, and what was done about it."""
    _last_crash: tuple[str, int] | None = None
    _damaged: set[Location] = field(default_factory=set)

    def next_job(self, crash: Crash | None) -> Job:
        if crash:
            self._recover(crash)
        return self.recorder.begin(self.job)

    def _recover(self, crash: Crash) -> None:
        if crash.is_out_of_memory:
            self.job, changes = with_less_memory(self.job, crash)
            what, how = "Memory ran out", f", with the same updates and {changes}"
        else:
            what, how = f"The workers were lost ({crash.cause})", ""
            if crash.is_a_fault_in_code and self._last_crash == (
                crash.cause,
                self.recorder.last_step,
            ):
                raise RunError(f"The workers failed twice in the same way.\n{crash.error}")
            self._last_crash = (crash.cause, self.recorder.last_step)
        where = self._go_back()
        self.restarts.append(f'{what} in "{crash.phase}". The run goes on {where}{how}.')
        self.terminal.warn(self.restarts[-1])

    def _go_back(self) -> str:
        """To the newest checkpoint that may be whole. On a bucket, only the workers read it."""
        folder, root = self.job.folder, self.job.folder.checkpoints
        find = partial(
            latest_checkpoint, root, self.terminal.warn, isinstance(root, Path), self._damaged
        )
        checkpoint = with_retries(find, root)
        if not checkpoint and self._damaged and folder.has_model():
            raise UserError(
                f"output={folder.path} holds a model, and no whole checkpoint to extend it from.\n"
                "Set overwrite=true to start again, or choose another output. With "
                f"model={folder.model}, a run in another output starts from its weights."
            )
        self.job = replace(self.job, resume_from=checkpoint)
        return f"after update {checkpoint.step:,}" if checkpoint else "from the start"

    def __call__(self, event: Event) -> None:
        root = self.job.folder.checkpoints
        match event:
            case FoundDamage():
                self._damaged.add(checkpoint_folder(root, self.job.steps_done))
                self.terminal.warn(f"The run goes on {self._go_back()}.")
            case ShardWritten(step):
                self._damaged.discard(checkpoint_folder(root, step))
        self.recorder(event)
        if self.callback and (told := self._for_callback(event)):
            with self.terminal.for_libraries():
                if self.callback(told) is False:
                    told.stop()

    def _for_callback(self, event: Event) -> TrainingEvent | None:
        stop, steps = partial(setattr, self, "wants_to_finish", True), self.job.steps
        if isinstance(event, Stepped):
            figures = {key: getattr(event, key) for key in _OF_AN_UPDATE}
            return TrainingEvent("update", event.step, steps, figures, stop)
        if isinstance(event, Scored) and event.occasion != "unblended":
            return TrainingEvent("evaluation", event.step, steps, dict(event.metrics), stop)
        return None

    @property
    def has_unsaved_work(self) -> bool:
        can_save = self.job.checkpoint.keep > 0
        return can_save and self.recorder.last_step > self.recorder.saved_step
