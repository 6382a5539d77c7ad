"""Every verb in this process, and a way to watch one or stop it. All is real but Ray itself.

`build_first_release.py` uses this on the first release too, so nothing internal is imported here:
the three names that it needs are in `Names`.
"""

import json
import signal
from contextlib import contextmanager
from itertools import count
from pkgutil import resolve_name
from string import ascii_letters, digits, punctuation
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import ray
import ray.data
import ray.train
import ray.tune
import torch
from transformers import T5Tokenizer

from tests.support import make_t5, training_without_ray
from whisper_ray import Interrupted


class Names(NamedTuple):
    run_workers: str = "whisper_ray.launch.launcher.Launcher.run"
    workers_of_a_trial: str = "whisper_ray.tuning.runner.WorkerGroup"
    hear_event: str = "whisper_ray.runs.progress.Progress.__call__"


PRESENT = Names()
_NODE = {
    "Alive": True,
    "NodeID": ray.NodeID.from_random().hex(),
    "NodeManagerHostname": "localhost",
    "NodeManagerAddress": "127.0.0.1",
    "Resources": {"CPU": 2},
    "Labels": {},
}


def verbs_without_ray(monkeypatch, names=PRESENT):
    """A sweep's trials run one after another, and none is stopped at a rung."""
    training_without_ray(monkeypatch)
    run_workers = resolve_name(names.run_workers)

    class Workers:
        is_idle = True

        def __init__(self, cluster, placement, *_):
            self.placement = placement

        def begin(self, supervisor):
            self.advance = lambda: run_workers(None, supervisor)

        def abandon(self):
            """It never pauses."""

        close = abandon

    monkeypatch.setattr(names.workers_of_a_trial, Workers)
    monkeypatch.setattr("gc.collect", lambda *_: 0)  # it takes longer than a small run does
    for name, stand_in in {
        "init": lambda *_, **__: None,
        "shutdown": lambda: None,
        "nodes": lambda: [_NODE],
        "get_runtime_context": lambda: SimpleNamespace(get_node_id=lambda: _NODE["NodeID"]),
        "util.get_node_ip_address": lambda: _NODE["NodeManagerAddress"],
        "remote": lambda **_: lambda kind: SimpleNamespace(remote=lambda: _Actor(kind())),
        "put": lambda value: value,
        "get": lambda value: value,
        "kill": lambda actor: None,
        "tune.with_parameters": lambda kind, **parameters: (kind, parameters),
        "tune.run": _run_trials,
    }.items():
        monkeypatch.setattr(f"ray.{name}", stand_in)


class _Actor:
    def __init__(self, instance):
        self._instance = instance

    def __getattr__(self, name):
        return SimpleNamespace(remote=getattr(self._instance, name))


def _run_trials(trainable, search_alg, callbacks, **_):
    (kind, parameters), (callback,) = trainable, callbacks
    actor = kind.__new__(kind)  # Tune's constructor would make a folder of logs
    actor.setup({}, **parameters)
    try:
        for trial_id in map(str, count()):
            if not isinstance(config := search_alg.suggest(trial_id), dict):
                return
            actor.config = config
            callback.on_trial_result(trial=SimpleNamespace(trial_id=trial_id), result=actor.step())
    finally:
        actor.cleanup()


def make_quick_t5(folder):
    """It knows only letters. Loading a real vocabulary takes longer than a small run does."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", *ascii_letters, *digits, *punctuation]
    tokenizer = T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0)
    make_t5(folder, tokenizer=tokenizer, layers=1)
    # It has an end token, as published models do, but never picks it: no answer is empty.
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"pad_token_id": 0, "eos_token_id": 1}))
    weights = torch.load(folder / "pytorch_model.bin")
    weights["lm_head.weight"][:4] = 0
    torch.save(weights, folder / "pytorch_model.bin")
    return folder


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)  # a sweep only notes this
    raise Interrupted  # as its workers would then


@contextmanager
def watching(stop_at_update=None, stop_at_batch=None, names=PRESENT):
    """Gives the `updates` that are made, and the `batches` of rows that are predicted.

    The update or the batch that is stopped at, counting from 1, is lost.
    """
    seen, hear = SimpleNamespace(updates=[], batches=[]), resolve_name(names.hear_event)

    def note(found, item, last):
        found.append(item)
        if len(found) == last:
            press_ctrl_c()

    def listen(listener, event):
        if hasattr(event, "learning_rate"):
            note(seen.updates, event.step, stop_at_update)
        elif hasattr(event, "positions"):
            note(seen.batches, event.rows, stop_at_batch)
        hear(listener, event)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(names.hear_event, listen)
        yield seen
