"""Turns a trial's settings into a planned job. Corpora are indexed once for all trials."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from whisper_ray.config import Config, flatten, load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.errors import UserError
from whisper_ray.job.first_start import Identity, pinned
from whisper_ray.job.inputs import JobInputs, Preparation
from whisper_ray.job.jobs import TrainingJob
from whisper_ray.job.resolve import (
    check_evaluation,
    count_steps,
    plan_for,
    resolve,
    with_task_defaults,
)
from whisper_ray.locations import Location
from whisper_ray.planner.hardware import Hardware
from whisper_ray.redaction import without_secrets
from whisper_ray.reporting import plan_text
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage import RunFolder, to_json
from whisper_ray.tasks import find_model
from whisper_ray.tracking import tracking_uri
from whisper_ray.tuning.rungs import CommonUpdateEnds, examples_after, step_reaching
from whisper_ray.tuning.space import BATCH_SIZE, Settings, Space

# Settings under which a corpus reads differently.
_READING = ("model", "data.", "text.", "retrieval.", "speech.align")
_SCORING = (*_READING, "eval.", "decode.", "train.precision")
_OTHER_TOKENS = (
    "model",
    "data.language",
    "text.max_target_tokens",
    "text.vocabulary",
    "retrieval.ids",
    "retrieval.whole_vocabulary",
)
_SIZING = ("model", "lora.rank", "train.freeze_encoder")
_CPUS_A_WORKER = 4
_MOST_EVALUATIONS = 10_000


@dataclass(frozen=True)
class PlannedTrial:
    job: TrainingJob
    inputs: JobInputs

    @property
    def examples(self) -> int:
        return examples_after(self.job.training.schedule, self.job.steps)


class TrialPlanner:
    def __init__(
        self,
        config: Config,
        terminal: Terminal,
        begun: Identity | None = None,
        preparation: Preparation | None = None,
    ) -> None:
        """`begun` is the identity of the sweep that this goes on with."""
        self.base, self._terminal, self._begun, self._preparation = (
            config,
            terminal,
            begun,
            preparation,
        )
        self._inputs: dict[str, JobInputs] = {}
        lists = {k: v[0] for k, v in (config.tune.space or {}).items() if isinstance(v, list)}
        self._first = {key: value for key, value in lists.items() if key.startswith(_READING)}
        self.inputs = self.inputs_of(self._first)
        self.usual = with_task_defaults(load_config(config, self._first), self.inputs)
        check_evaluation(self.usual.eval, self.inputs, in_sweep=True)
        self.space = Space.of(config, self.usual, len(self.inputs.training))
        self.metric = str(self.usual.eval.metric)
        # Losses compare only over the same tokens.
        by_loss = config.tune.rank_on == "loss" and not self.space.varies(*_OTHER_TOKENS)
        self.rung_metric = "loss" if by_loss else self.metric
        sizes = self.space.learning.get(BATCH_SIZE, [config.train.batch_size])
        assert isinstance(sizes, list)
        self._batch_sizes = sizes
        total = self._examples(config, len(self.inputs.training))
        self.rungs = self._update_ends(len(self.inputs.training)).rungs(
            total, config.tune.reduction
        )

    def inputs_of(self, settings: Settings) -> JobInputs:
        if (key := _key(settings, _READING)) not in self._inputs:
            config = load_config(self.base, settings)
            find_model(pinned(config, self._begun).model).require_whole()
            self._inputs[key] = JobInputs.load(
                config, self._terminal, self._begun, self._preparation
            )
        return self._inputs[key]

    def searched_inputs(self) -> dict[str, JobInputs]:
        """Each model and corpus that a trial may read. A fault in any shows before the first."""
        return {
            f"{key}={to_json(value)}": self.inputs_of(self._first | {key: value})
            for key, values in self.space.learning.items()
            if key in ("model", "data.train") and isinstance(values, list)
            for value in values
        }

    def all_inputs(self) -> list[JobInputs]:
        return list(self.searched_inputs().values()) or [self.inputs]

    def left_to_auto(self, settings: Settings) -> set[str]:
        """Of the keys that change a result, and whose default has differed between releases."""
        config = self.config_of(settings)
        given = {"speech.crop": config.speech.crop, "train.precision": config.train.precision}
        return {key for key, value in given.items() if value == "auto"}

    def baseline_key(self, settings: Settings) -> str:
        """Trials with the same key share the base model's scores."""
        return _key(settings, _SCORING)

    def _update_ends(self, size: int) -> CommonUpdateEnds:
        return CommonUpdateEnds(size, self._batch_sizes)

    def _examples(self, config: Config, size: int) -> int:
        """Counts of updates in the config are at its own batch size, and not at a trial's."""
        schedule = Schedule(size, self.base.train.batch_size, 0)
        steps = config.train.max_steps or schedule.steps_in(config.train.epochs)
        return self._update_ends(size).at_or_after(examples_after(schedule, steps))

    def config_of(self, settings: Settings) -> Config:
        """As `train` would take it, with its length and its evaluations in its own updates."""
        config, base = load_config(self.base, settings), self.base
        if "train.epochs" in settings:
            config = load_config(config, {"train.max_steps": None})
        size = len(self.inputs_of(settings).training)
        total, ends = self._examples(config, size), self._update_ends(size)
        usual = Schedule(size, base.train.batch_size, 0)
        every = base.eval.every
        regular = range(every, step_reaching(usual, total), every) if every else range(0)
        if len(regular) > _MOST_EVALUATIONS:
            raise UserError(
                f"eval.every={every} makes {len(regular):,} evaluations of each trial, and the "
                f"limit is {_MOST_EVALUATIONS:,}. Raise it."
            )
        asked = [*(base.eval.at or ()), *regular]
        points = {*self.rungs, *(ends.at_or_after(examples_after(usual, s)) for s in asked)}
        schedule = Schedule(size, config.train.batch_size, 0)
        steps = step_reaching(schedule, total)
        at = sorted({step_reaching(schedule, point) for point in points if point < total} | {steps})
        length = (
            {}
            if steps == count_steps(config, self.inputs_of(settings).training)
            else {"train.max_steps": steps}
        )
        return load_config(config, length, {"eval.every": None, "eval.at": at})

    def plan(
        self, settings: Settings, folder: RunFolder, hardware: Hardware, more: Settings
    ) -> PlannedTrial:
        """Raises `UserError` for settings that cannot run."""
        config = load_config(self.config_of(settings), more, {"output": str(folder.path)})
        job = resolve(config, inputs := self.inputs_of(settings), hardware)
        if not job.record.plan["fits"] and config.train.check_memory:
            raise UserError(plan_text.refusal(job.record.plan))
        pauses = tuple(step for step in config.eval.at or () if step < job.steps)
        return PlannedTrial(replace(job, pauses=pauses), replace(inputs, task=job.task))

    def best_config(self, best: Settings, folder: Location) -> Settings:
        """What was given, and what was found. The layout is left to the next machine."""
        uri = tracking_uri(self.base.mlflow.uri, folder)
        needs_secret = uri != without_secrets(uri)
        places = {"output": str(folder / "best"), "mlflow.uri": None if needs_secret else uri}
        found = load_config(self.config_of(best), places, {"data.prepared": None})
        return found.model_dump(exclude_unset=True, exclude={"tune", "hardware", "overwrite"})

    def disk_gib(self, hardware: Hardware, slots: int) -> tuple[float, float]:
        """The most that the sweep can hold at once, and the least that lets it finish."""
        sizes = {
            k: d for k, d in self.space.learning.items() if k in _SIZING and isinstance(d, list)
        }
        needs = [(0.0, 0.0)]
        for values in product(*sizes.values()):
            settings = self._first | dict(zip(sizes, values, strict=True))
            inputs = self.inputs_of(settings)
            config = load_config(self.config_of(settings), {"checkpoint.keep": 1})
            with suppress(UserError):  # its trials will be ruled out
                report = plan_for(config, inputs, hardware).report(None)
                parts = report["disk_parts_gib"]
                # Beside the running trials, there is the best model so far.
                least = slots * (2 * parts["checkpoint"] + parts["model"]) + parts["model"]
                needs.append((max(least, slots * report["disk_gib"] + parts["model"]), least))
        return max(needs)

    def share(self, hardware: Hardware, most: int) -> tuple[int, Hardware]:
        """How many trials run at once, and the part of the hardware that each may plan for."""
        asked, choices = self.base.tune.parallel, self.space.speed.get("workers", [])
        workers = max(n if n != "auto" else 1 for n in (self.base.workers, *choices))
        cpus = hardware.cpus * hardware.machines
        places = hardware.gpus or hardware.trainers
        room = int((places or cpus // _CPUS_A_WORKER) // workers)
        if asked != "auto":
            if places and asked > room:
                kind = "GPUs" if hardware.card else "`trainer` resources"
                raise UserError(
                    f"tune.parallel={asked} needs {asked * workers} {kind}, and the cluster has "
                    f"{places}. Lower it, or leave it to auto."
                )
            return min(asked, most), _part_of(hardware, min(asked, most))
        heaviest = self._first | {BATCH_SIZE: max(self._batch_sizes)}
        config = self.config_of(heaviest)
        alone = plan_for(config, self.inputs, hardware).layout.offload if room > 1 else None
        for slots in range(min(room, most), 1, -1):
            plan = plan_for(config, self.inputs, part := _part_of(hardware, slots))
            if plan.fits and plan.layout.offload in ("none", alone):
                return slots, part
        return 1, hardware


def _part_of(hardware: Hardware, slots: int) -> Hardware:
    if slots == 1:
        return hardware
    machines = max(1, hardware.machines // slots)
    sharing = math.ceil(slots / hardware.machines)
    return replace(
        hardware,
        gpus=hardware.gpus // slots,
        trainers=hardware.trainers // slots,
        machines=machines,
        host_bytes=hardware.host_bytes / sharing,
        cpus=hardware.cpus / sharing,
    )


def _key(settings: Settings, prefixes: tuple[str, ...]) -> str:
    return to_json(
        sorted(item for item in flatten(settings).items() if item[0].startswith(prefixes))
    )
