"""A verb runs in its caller's process, and leaves that process's settings as it found them."""

import csv
import faulthandler
import logging
import os
import resource
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from whisper_ray.redaction import redacted_stderr

is_ours = False
"""The command sets this. Only then may a verb change what cannot be changed back."""

_lock, _undo = threading.Lock(), ExitStack()
_verbs = 0  # that are running


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    fresh: Any = None
    """Its value after an import, for a caller that has not made one yet. None: it is left."""


def _called(module: str, getter: str, setter: str, fresh: Any = None) -> _Setting:
    return _Setting(
        module, lambda m: getattr(m, getter)(), lambda m, value: getattr(m, setter)(value), fresh
    )


def _assigned(module: str, name: str) -> _Setting:
    return _Setting(module, lambda m: getattr(m, name), lambda m, value: setattr(m, name, value))


_YES = ("1", "ON", "YES", "TRUE")
_SHOWS_BARS = os.getenv("HF_HUB_DISABLE_PROGRESS_BARS", "").upper() not in _YES
_SETTINGS = (
    _assigned("sys", "excepthook"),
    _assigned("threading", "excepthook"),
    _called("logging", "getLogRecordFactory", "setLogRecordFactory"),
    _Setting("gc", lambda m: m.get_threshold(), lambda m, value: m.set_threshold(*value)),
    _Setting(
        "resource",
        lambda _: resource.getrlimit(resource.RLIMIT_NOFILE),
        lambda _, value: resource.setrlimit(resource.RLIMIT_NOFILE, value),
    ),
    _called("random", "getstate", "setstate"),
    _called("numpy.random", "get_state", "set_state"),
    _called("torch", "get_rng_state", "set_rng_state"),
    _called("torch", "get_num_threads", "set_num_threads"),
    _Setting(
        "torch.cuda",
        lambda m: m.get_rng_state_all() if m.is_initialized() else [],
        lambda m, states: m.set_rng_state_all(states),
    ),
    _called("torch.backends.cuda", "cudnn_sdp_enabled", "enable_cudnn_sdp", fresh=True),
    # transformers turns the Hub's bars on and off with its own, so those are put back after.
    _Setting(
        "transformers.utils.logging",
        lambda m: m.is_progress_bar_enabled(),
        lambda m, on: m.enable_progress_bar() if on else m.disable_progress_bar(),
        fresh=_SHOWS_BARS,
    ),
    _Setting(
        "huggingface_hub.utils",
        lambda m: not m.are_progress_bars_disabled(),
        lambda m, on: m.enable_progress_bars() if on else m.disable_progress_bars(),
        fresh=_SHOWS_BARS,
    ),
)


@contextmanager
def borrowed() -> Iterator[None]:
    """Verbs may run in several threads at once. The last to end puts the settings back."""
    global _verbs
    with _lock:
        if not _verbs and not is_ours:
            _undo.enter_context(redacted_stderr())
            _undo.enter_context(warnings.catch_warnings())
            _undo.enter_context(environment())
            for keep in (_keep_signals, _keep_loggers, _keep_settings):
                keep()
            # The readers limit a row themselves, and need more than the usual 128 KiB for a cell.
            _undo.callback(csv.field_size_limit, csv.field_size_limit(2**31 - 1))
        _verbs += 1
    try:
        yield
    finally:
        with _lock:
            _verbs -= 1
            if not _verbs:
                _undo.close()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Sets these meanwhile. Afterwards the whole environment is as it was."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def set_log_level(name: str, level: int) -> None:
    """Until the verb returns, even for a library that the verb was the first to import."""
    logger = logging.getLogger(name)
    if _verbs and logger.level != level:
        _undo.callback(logger.setLevel, logger.level)
    logger.setLevel(level)


def _keep_signals() -> None:
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    if not faulthandler.is_enabled():
        _undo.callback(faulthandler.disable)

    @_undo.callback
    def restore() -> None:
        if threading.current_thread() is threading.main_thread():  # no other can change them
            for number, handler in before.items():
                if handler is not None and signal.getsignal(number) != handler:
                    signal.signal(number, handler)


def _keep_loggers() -> None:
    root = logging.getLogger()
    named = [x for x in [*root.manager.loggerDict.values()] if isinstance(x, logging.Logger)]
    before = {logger: (logger.level, logger.disabled) for logger in (root, *named)}
    _undo.callback(setattr, root, "handlers", list(root.handlers))

    @_undo.callback
    def restore() -> None:
        for logger, (level, disabled) in before.items():
            logger.disabled = disabled
            if logger.level != level:
                logger.setLevel(level)


def _keep_settings() -> None:
    """Nothing is imported for this, so that quick verbs stay quick."""
    for setting in reversed(_SETTINGS):
        module = sys.modules.get(setting.module)
        if (value := setting.read(module) if module else setting.fresh) is not None:
            _undo.callback(_restore, setting, value)


def _restore(setting: _Setting, value: Any) -> None:
    module = sys.modules.get(setting.module)
    # To write a value that has not changed could warn, or undo a finer choice of the caller's.
    if module and not (isinstance(value, int) and setting.read(module) == value):
        setting.write(module, value)
