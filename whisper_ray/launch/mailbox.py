"""The actor through which the driver and the workers talk.

`ray.train.report` makes all ranks wait up to two seconds, and carries nothing back.
"""

import time
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from whisper_ray.cluster.nodes import here

Assignment = tuple[ray.ObjectRef, Any]  # a job from `shared_tables`, and its block cache


class Joined(NamedTuple):
    """A new group of workers asks for its job. From now on, earlier groups are not heard."""

    group: str
    reserved: Any
    """Its placement group."""


class Paused(NamedTuple):
    """The workers wait to hear whether they should go on after this step."""

    step: int


class Done(NamedTuple):
    """One rank's last word on a job."""


class Raised(NamedTuple):
    """A worker's traceback, which Ray Train does not pass on."""

    error: str


class Lost(NamedTuple):
    error: str


class Controller(NamedTuple):
    actor: Any


def send(mailbox: Any, item: Any, group: str | None = None) -> ray.ObjectRef:
    """Pickled, so that the mailbox need not take seconds to import what the item is made of."""
    joins = item.group if isinstance(item, Joined) else None
    return mailbox.put.remote(cloudpickle.dumps(item), group, joins)


def receive(mailbox: Any, request: int) -> list[Any]:
    """The workers are told of the `Request` when they next check in."""
    return list(map(cloudpickle.loads, ray.get(mailbox.drain.remote(int(request)))))


class _Mailbox:
    def __init__(self) -> None:
        self._mail: list[bytes] = []
        self._group: str | None = None
        self._job: Assignment | None = None
        self._jobs_given = 0
        self._answers: dict[int, bool] = {}
        self._request = 0
        self._activities: dict[int, tuple[str, float]] = {}

    def put(self, item: bytes, group: str | None, joins: str | None) -> None:
        if joins:
            self._group, self._jobs_given, self._activities = joins, 0, {}
        if group in (None, self._group):
            self._mail.append(item)

    def drain(self, request: int) -> list[bytes]:
        mail, self._mail, self._request = self._mail, [], request
        return mail

    def assign(self, group: str, job: Assignment) -> None:
        if group == self._group:
            self._job, self._jobs_given, self._answers = job, self._jobs_given + 1, {}

    def job(self, number: int) -> Assignment | None:
        """The group's jobs count from 1."""
        return self._job if number == self._jobs_given else None

    def answer(self, step: int, goes_on: bool) -> None:
        self._answers[step] = goes_on

    def goes_on(self, step: int) -> bool | None:
        return self._answers.get(step)

    def check_in(self, rank: int, activity: str) -> int:
        """Answers with the driver's request."""
        self._activities[rank] = (activity, time.monotonic())
        return self._request

    def activities(self) -> dict[int, tuple[str, float]]:
        """What each rank last said, and how many seconds ago."""
        return {
            rank: (activity, time.monotonic() - at)
            for rank, (activity, at) in self._activities.items()
        }


def open_mailbox() -> Any:
    """Beside the driver, so that it outlives any other node."""
    return ray.remote(num_cpus=0, scheduling_strategy=here())(_Mailbox).remote()
