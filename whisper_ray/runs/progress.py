"""Shows the workers' events on the terminal, and adds up where the time went."""

import time
from collections import defaultdict, deque
from dataclasses import asdict
from statistics import fmean
from typing import Any

from whisper_ray.data.types import Skip
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import (
    Began,
    Event,
    Generated,
    Probed,
    Saved,
    Scored,
    Skipped,
    Spent,
    Stepped,
    Warned,
)

_SKIPS_SHOWN = 5


class Progress:
    def __init__(self, terminal: Terminal) -> None:
        self.last_scored: Scored | None = None
        self.unblended: dict[str, float] | None = None
        self.skills: dict[str, Any] | None = None
        self.skipped: dict[str, set[Skip]] = defaultdict(set)
        self.seconds = dict.fromkeys(("train", "data_wait", "eval", "checkpoint"), 0.0)
        self._terminal = terminal
        self._told: set[tuple[object, ...]] = set()
        self._recent: deque[float] = deque(maxlen=50)
        self._began, self._generated = time.monotonic(), 0
        self._updates, self._paused, self._pause_each = 0, 0.0, 0.0

    def __call__(self, event: Event) -> None:
        match event:
            case Began(title, total):
                self._began, self._generated = time.monotonic(), 0
                self._terminal.begin(title, total)
            case Stepped():
                self.seconds["train"] += event.seconds
                self.seconds["data_wait"] += event.data_wait
                self._recent.append(event.seconds)
                self._updates += 1
                each = fmean(self._recent) + self._pause_each
                self._terminal.advance(event.step, each, f"loss {event.loss:.3f}")
            case Generated(examples):
                self._generated += examples
                each = (time.monotonic() - self._began) / self._generated
                self._terminal.advance(self._generated, each)
            case Scored(occasion="unblended"):
                self.unblended = event.metrics
                self.seconds["eval"] += event.seconds
            case Probed():
                self.skills = asdict(event)
                self.seconds["eval"] += event.seconds
            case Scored():
                self.last_scored = event
                self.seconds["eval"] += event.seconds
                self._count_pause(event.seconds * (event.occasion == "interim"))
            case Skipped(split, skip) if (split, *skip._replace(reason="")) not in self._told:
                self._told.add((split, *skip._replace(reason="")))  # its parts may each fail
                self.skipped[split].add(skip)
                if len(self.skipped[split]) <= _SKIPS_SHOWN:
                    self._terminal.warn(
                        f"data.{split}, line {skip.line}: {skip.id} is left out: {skip.reason}."
                    )
            case Saved(_, seconds):
                self.seconds["checkpoint"] += seconds
            case Spent(phase, seconds):
                self.seconds[phase] += seconds
                self._count_pause(seconds)
            case Warned(message):
                self._terminal.warn(message)

    def _count_pause(self, seconds: float) -> None:
        """Saves and evaluations between updates will come again, so they belong in the ETA."""
        if self._updates:
            self._paused += seconds
            self._pause_each = self._paused / self._updates
