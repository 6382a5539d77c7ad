"""A real `mlflow server` on this machine, which can be killed and started again."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import mlflow
import psutil

URI = "http://127.0.0.1:5055"


class Server:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self) -> None:
        self._process = psutil.Popen(
            [sys.executable, "-m", "mlflow", "server", "--workers=1", "--port=5055"],
            cwd=self._folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while self._process.poll() is None:
            with suppress(OSError), urlopen(f"{URI}/health"):
                return
            time.sleep(0.5)
        raise RuntimeError("The MLflow server did not start.")

    def kill(self) -> None:
        for process in (*self._process.children(recursive=True), self._process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


def steps_of(run_id: str) -> list[int]:
    return sorted(p.step for p in mlflow.MlflowClient(URI).get_metric_history(run_id, "loss"))
