"""A verb leaves its caller's process as it was."""

import ctypes
import gc
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import warnings

import huggingface_hub
import numpy as np
import optuna
import pytest
import torch
import transformers
from ray._private import ray_constants

import whisper_ray
from tests.support import sentence_pairs, training_without_ray, write_rows
from whisper_ray.cluster import nodes
from whisper_ray.commands import check


def settings():
    return {
        "environment": dict(os.environ),
        "cudnn": torch.backends.cuda.cudnn_sdp_enabled(),
        "threads": torch.get_num_threads(),
        "torch's numbers": torch.get_rng_state().tolist(),
        "numpy's numbers": np.random.get_state()[1].tolist(),
        "python's numbers": random.getstate(),
        "levels": [logging.getLogger(n).level for n in ("", "alembic", "urllib3", "transformers")],
        "optuna": optuna.logging.get_verbosity(),
        "filters": list(warnings.filters),
        "bars": transformers.logging.is_progress_bar_enabled(),
        "the Hub's bars": huggingface_hub.utils.are_progress_bars_disabled(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "gc": (gc.get_threshold(), gc.isenabled()),
        "hooks": (sys.excepthook, sys.stdout, sys.stderr),
        "ray": ray_constants.ENABLE_RAY_CLUSTER,
    }


def test_training_and_predicting_change_nothing(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda *_: pytest.fail("for good"), raising=False)
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    torch.backends.cuda.enable_cudnn_sdp(True)
    transformers.logging.enable_progress_bar()
    logging.getLogger("urllib3").setLevel(logging.NOTSET)
    table, before = write_rows(tmp_path / "a.jsonl", sentence_pairs(2)), settings()
    run = tmp_path / "run"
    whisper_ray.train({"data.train": table, "train.max_steps": 1}, model=mt5, output=run)
    assert settings() == before
    whisper_ray.predict({"data.input": table, "eval.max_tokens": 2}, model=run)
    assert settings() == before


def test_a_fresh_program_keeps_its_limit_on_cells_and_can_check_twice(tmp_path):
    (tmp_path / "a.csv").write_text(f"source,target\n{'word ' * 30_000},b\n")
    code = (
        "import csv, sys, whisper_ray; limit = csv.field_size_limit();"
        "rows = [whisper_ray.check(sys.argv[1], 'data.cache=false')['rows'] for _ in 'ab'];"
        "print(rows, csv.field_size_limit() == limit)"
    )
    command = [sys.executable, "-c", code, f"data.train={tmp_path / 'a.csv'}"]
    assert subprocess.check_output(command, text=True) == "[1, 1] True\n"


def test_a_ray_that_fails_to_start_changes_nothing(monkeypatch):
    def start(*_, **__):
        assert not ray_constants.ENABLE_RAY_CLUSTER
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.excepthook = print
        raise OSError("no room")

    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray.init", start)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr(check, "check", lambda *_: nodes.connected().__enter__())
    before = settings()
    with pytest.raises(OSError, match="no room"):
        whisper_ray.check()
    assert settings() == before


def test_the_last_of_two_verbs_at_once_puts_the_settings_back(monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def work(config, terminal):
        if config.model == "first":
            os.environ["SET_BY_A_VERB"] = "1"
            began.set()
            return {"ended": may_end.wait(60)}
        may_end.set()
        first.join()
        return {"seen": os.environ.get("SET_BY_A_VERB")}

    monkeypatch.setattr(check, "check", work)
    before = settings()
    (first := threading.Thread(target=whisper_ray.check, args=["model=first"])).start()
    assert began.wait(60)
    assert whisper_ray.check(model="second").seen == "1"
    assert settings() == before
