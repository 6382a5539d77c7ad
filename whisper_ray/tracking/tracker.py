"""Queues what a run wants recorded, and keeps trying to send it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext

from whisper_ray.errors import UserError
from whisper_ray.redaction import learn_secrets, redact, without_secrets
from whisper_ray.tracking.address import require_own_store
from whisper_ray.tracking.store import Address, Point, StoredRun, opened_store, quieten_mlflow

SEND_EVERY_S = 5.0
_POINTS_PER_REQUEST = 1000  # MLflow's limit
_TRIES = 3

Request = Callable[[StoredRun], None]


class Tracker:
    def __init__(self, address: Address, warn: Callable[[str], None]) -> None:
        self.run_id = address.run_id
        self._address, self._warn = address, warn
        self._run: StoredRun | None = None
        self._points: deque[Point] = deque()
        self._requests: deque[Request] = deque()
        self._status: str | None = None
        self._trouble: str | None = None
        self._refusals, self._is_whole = 0, True
        self._answered = time.monotonic()
        self._hurry, self._given_up = threading.Event(), False
        require_store(address.uri, self._open)
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def log(self, step: int, values: Mapping[str, float | None]) -> None:
        now = int(time.time() * 1000)
        self._points += [Point(k, v, now, step) for k, v in values.items() if v is not None]

    def request(self, request: Request) -> None:
        self._requests.append(request)

    @property
    def is_answering(self) -> bool:
        return self._trouble is None

    def close(self, status: str, patience: float) -> bool:
        """Whether the store has it all. It is given up after `patience` seconds with no answer."""
        self._status, self._answered = status, time.monotonic()
        self._hurry.set()
        while self._sender.is_alive() and time.monotonic() - self._answered < patience:
            self._sender.join(0.05)
        self._given_up = self._sender.is_alive()
        return self._is_whole and not self._given_up

    def _keep_sending(self) -> None:
        while not self._given_up:
            status = self._status
            try:
                run = self._run or self._open()
                self._send(run)
                if status and not self._given_up:
                    return run.end(status)
            except Exception as error:
                self._run = None  # what failed may yet have arrived, so the store is asked again
                if not self._trouble and not self._given_up:
                    self._trouble = _reason(error, self._address.uri)
                    self._warn(f"MLflow is not answering: {self._trouble}. The run goes on.")
            else:
                self._trouble = None
            self._hurry.wait(min(1, SEND_EVERY_S) if status else SEND_EVERY_S)
            self._hurry.clear()
        return None

    def _open(self) -> StoredRun:
        self._run = StoredRun(self._address)
        self.run_id = self._run.id
        return self._run

    def _send(self, run: StoredRun) -> None:
        while (self._points or self._requests) and not self._given_up:
            if count := min(len(self._points), _POINTS_PER_REQUEST):
                run.add_points([self._points[at] for at in range(count)])
                for _ in range(count):
                    self._points.popleft()
            if self._requests:
                self._send_request(run)
            elif count < _POINTS_PER_REQUEST and not self._status:
                break  # a fast run always has another point
            self._answered = time.monotonic()

    def _send_request(self, run: StoredRun) -> None:
        """Before each try the store has answered, so one that keeps failing is being refused."""
        try:
            self._requests[0](run)
        except Exception as error:
            self._refusals += 1
            if self._refusals < _TRIES:
                raise
            self._is_whole = False
            self._warn(f"MLflow refused a part of the record: {_reason(error, self._address.uri)}.")
        self._refusals = 0
        self._requests.popleft()


def require_store(uri: str, open_run: Callable[[], object] | None = None) -> None:
    """A server may come back. Any other store must open now, or its address is wrong."""
    learn_secrets(uri)  # a trial's process has not seen it yet
    require_own_store(uri)
    quieten_mlflow()
    if not uri.startswith(("http://", "https://")):
        try:
            with nullcontext(open_run()) if open_run else opened_store(uri):
                return
        except Exception as error:  # each kind of store has errors of its own
            raise UserError(
                f"MLflow at {without_secrets(uri)} could not be opened: {_reason(error, uri)}\n"
                "Correct mlflow.uri or MLFLOW_TRACKING_URI, or unset both to use a local file."
            ) from None


def _reason(error: Exception, uri: str) -> str:
    text = str(error).replace(uri, without_secrets(uri)).strip() or repr(error)
    return redact(text).splitlines()[0][:200]
