"""One input, and what the source model makes of it, to compare an export with."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisper_ray import audio
from whisper_ray.tasks.base import Task

_SOUND = Path(__file__).parents[1] / "demo_corpus/clips/eval-001.opus"
_TEXT = "The boat was built of oak in 1887, and it still sails."


class Probe:
    def __init__(self, task: Task, source: Path) -> None:
        self.reads_audio, self.sound = task.reads_audio, audio.load(str(_SOUND))
        example = {"source": _TEXT, "target": _TEXT, "line": 1, "id": ""}
        example |= {"audio": str(_SOUND), "length": len(self.sound), "language": "en"}
        (batch,) = task.encode_for_evaluation([example])
        self.inputs = {name: torch.from_numpy(array) for name, array in batch.inputs.items()}
        self.labels = self.inputs["labels"].tolist()
        self.expected = self.log_probabilities(task.network().load(source))

    def log_probabilities(self, model: Any, features: Tensor | None = None) -> np.ndarray:
        """Of every token at each of the target's positions, by transformers' own forward pass."""
        names = ("input_features" if self.reads_audio else "input_ids", "decoder_input_ids")
        inputs = {name: self.inputs[name] for name in names}
        if features is not None:
            inputs["input_features"] = features
        with torch.no_grad():
            return np.asarray(model.float().eval()(**inputs).logits[0].log_softmax(-1))

    def difference(self, found: dict[Any, np.ndarray]) -> float:
        """`found` holds what a runtime can tell, under its index into `expected`."""
        gaps = (np.abs(values - self.expected[where]).mean() for where, values in found.items())
        return float(max(gaps) / self.expected.std(axis=1).mean())
