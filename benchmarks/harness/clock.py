"""Times a peer's updates, and writes a line for each as whisper-ray does."""

import json
import time
from pathlib import Path

import torch

# As whisper-ray does. With it, each new length would cost a peer 0.3 s on a Hopper card.
torch.backends.cuda.enable_cudnn_sdp(False)


class Clock:
    def __init__(self, journal: Path) -> None:
        self.seconds: list[float] = []
        self._journal, self._last = journal, time.perf_counter()

    def tick(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        started, self._last = self._last, time.perf_counter()
        self.seconds.append(self._last - started)
        with self._journal.open("a") as file:
            print(json.dumps({"seconds": self.seconds[-1]}), file=file)
