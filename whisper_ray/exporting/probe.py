"""One input, and what the source model makes of it, to compare an export with."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisper_ray import audio
from whisper_ray.tasks.base import Task

_SOUND = Path(__file__).parents[1] / "demo_corpus/clips/eval-001.opus"
_TEXT = "The boat was built of oak in 1887, and it still sails."
_MOST_FOLLOWED = 64  # tokens


class Probe:
    def __init__(self, task: Task, source: Path) -> None:
        self.reads_audio, self.sound = task.reads_audio, audio.load(str(_SOUND))
        example = {"source": _TEXT, "target": _TEXT, "line": 1, "id": ""}
        example |= {"audio": str(_SOUND), "length": len(self.sound), "language": "en"}
        (batch,) = task.encode_for_evaluation([example])
        self.inputs = {name: torch.from_numpy(array) for name, array in batch.inputs.items()}
        self.labels = self.inputs["labels"].tolist()
        self._source = task.network().load(source)
        self.expected = self.log_probabilities(self._source)

    def log_probabilities(self, model: Any, features: Tensor | None = None) -> np.ndarray:
        """Of every token at each of the target's positions, by transformers' own forward pass."""
        names = ("input_features" if self.reads_audio else "input_ids", "decoder_input_ids")
        inputs = {name: self.inputs[name] for name in names}
        if features is not None:
            inputs["input_features"] = features
        with torch.no_grad():
            return np.asarray(model.float().eval()(**inputs).logits[0].log_softmax(-1))

    def follow(self, tokens: list[int], probabilities: list[float]) -> dict[Any, np.ndarray]:
        """For a runtime that cannot be given the words: the source is given the runtime's own."""
        before = self.inputs["decoder_input_ids"][
            0, : self.inputs["prefixes"].shape[1] + 2
        ].tolist()
        end = self.labels[-1]
        tokens = [*list(takewhile(lambda token: token < end, tokens))[:_MOST_FOLLOWED]] or [end]
        self.inputs["decoder_input_ids"] = torch.tensor([before + tokens[:-1]])
        scores = self.log_probabilities(self._source)[len(before) - 1 :, : end + 1]
        self.expected = scores - np.logaddexp.reduce(
            scores, 1, keepdims=True
        )  # it writes only text
        found = np.log(np.maximum([*probabilities, 1][: len(tokens)], 1e-9))
        return {(tuple(range(len(tokens))), tuple(tokens)): found}

    def difference(self, found: dict[Any, np.ndarray]) -> float:
        """`found` holds what a runtime can tell, under its index into `expected`."""
        gaps = (np.abs(values - self.expected[where]).mean() for where, values in found.items())
        return float(max(gaps) / self.expected.std(axis=1).mean())
