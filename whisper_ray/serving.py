"""The loader through which `mlflow.pyfunc` serves a tuned model."""

import logging
from typing import Any

import torch

from whisper_ray.tasks import create_task
from whisper_ray.tasks.loaded import INPUTS_AT_ONCE, batches_of, load_model
from whisper_ray.tasks.specs import TaskSpec

_LOG = logging.getLogger(__name__)


class Predictor:
    """A model on this machine's GPU, or else its CPU. It needs no Ray."""

    def __init__(self, model: str) -> None:
        self._task = create_task(model, TaskSpec())
        self._network = self._task.network()
        self._model = load_model(self._task, on_gpu=torch.cuda.is_available())

    def predict(self, model_input: Any, params: Any = None) -> list[Any]:
        """From a table whose one column holds texts, or the bytes of audio files."""
        # MLflow puts a list of texts in one cell.
        inputs = model_input.iloc[:, 0].explode().tolist()
        predictions: dict[int, Any] = {}
        for start in range(0, len(inputs), INPUTS_AT_ONCE):
            some = inputs[start : start + INPUTS_AT_ONCE]
            for batch in batches_of(self._task, some, self._model.device):
                with torch.no_grad():
                    written, _ = self._network.predict(self._model, batch)
                predictions.update(zip([start + at for at in batch.lines], written, strict=True))
                for at, warning in batch.warnings.items():  # the answer is a list of texts alone
                    _LOG.warning("Row %d: %s", start + batch.lines[at] + 1, warning)
        return [predictions[at] for at in range(len(inputs))]


_load_pyfunc = Predictor  # the name that MLflow calls
