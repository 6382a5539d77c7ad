"""Errors whose message is meant for the user: what is wrong, where, and what to do next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import format_exception
from typing import Any

from whisper_ray.redaction import redact


class WhisperRayError(Exception):
    """`report` holds what was learnt before the error; `--json` prints it beside the message."""

    exit_status = 1

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(redact(message))
        self.report = report or {}


class UserError(WhisperRayError):
    """The config or the data must change. Running again as it is cannot help."""

    exit_status = 2


class RunError(WhisperRayError):
    """The machine, the storage or the optimisation failed."""


class Diverged(RunError):
    """The loss has stopped being finite. Every worker sees that at the same update."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. The message says what was saved."""


@contextmanager
def redacted_errors() -> Iterator[None]:
    """No error leaves with a secret in its chain. A note then has the traceback, without it."""
    try:
        yield
    except BaseException as error:
        chain = [error]
        for link in chain:
            if link.__suppress_context__:  # it is never printed, and may quote a part of a secret
                link.__context__ = None
            chain += [e for e in [link.__cause__ or link.__context__] if e and e not in chain]
        if not any(map(_shows_a_secret, chain)):
            raise
        clean = RunError(f"{type(error).__name__}: {error}") if _shows_a_secret(error) else error
        clean.add_note(redact("".join(["It came from:\n", *format_exception(error)])))
        try:
            raise clean from None
        finally:
            clean.__context__ = None


def _shows_a_secret(error: BaseException) -> bool:
    text = "".join(format_exception(type(error), error, None, chain=False))
    return redact(text) != text


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def require_format(what: object, found: object, known: int) -> None:
    if found != known:
        raise UserError(
            f"{what} has format {found}, and this version reads {known}. Upgrade whisper-ray."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
