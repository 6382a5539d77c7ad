"""The actor through which a sweep and its trials talk, beside what Tune itself carries."""

from typing import Any, NamedTuple

import ray

from whisper_ray.cluster.nodes import here


class TrialWarning(NamedTuple):
    number: int
    message: str


class Reserved(NamedTuple):
    """If the trial's process dies, this placement group outlives it."""

    runner: str
    placement_group: Any


class Runs(NamedTuple):
    runner: str
    number: int


class _Mailbox:
    def __init__(self) -> None:
        self._specs: dict[int, list[ray.ObjectRef]] = {}
        self._notes: list[Any] = []
        self._stopping = self._late = False

    def give(self, number: int, spec: list[ray.ObjectRef]) -> None:
        self._specs[number] = spec

    def take(self, number: int) -> list[ray.ObjectRef]:
        return self._specs.pop(number)

    def note(self, item: Any) -> None:
        self._notes.append(item)

    def drain(self, stopping: bool, late: bool) -> list[Any]:
        notes, self._notes, self._stopping, self._late = self._notes, [], stopping, late
        return notes

    def is_stopping(self) -> bool:
        return self._stopping

    def is_late(self) -> bool:
        return self._late


def open_sweep_mailbox() -> Any:
    return ray.remote(num_cpus=0, scheduling_strategy=here())(_Mailbox).remote()
