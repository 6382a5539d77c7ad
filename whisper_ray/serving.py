"""The loader through which `mlflow.pyfunc` serves a tuned model."""

import logging
from dataclasses import replace
from typing import Any

import torch

from whisper_ray.tasks import create_task
from whisper_ray.tasks.few_rows import favour_few_rows
from whisper_ray.tasks.specs import TaskSpec

_BATCH = 16
_LOG = logging.getLogger(__name__)


class Predictor:
    """A model on this machine's GPU, or else its CPU. It needs no Ray."""

    def __init__(self, model: str) -> None:
        self._task = create_task(model, TaskSpec())
        self._network = self._task.network()
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        folder = self._task.model.folder_with_weights()
        self._model = self._network.load(folder).to(self._device, torch.float32).eval()
        favour_few_rows(self._model)

    def predict(self, model_input: Any, params: Any = None) -> list[Any]:
        """From a table whose one column holds texts, or the bytes of audio files."""
        # MLflow puts a list of texts in one cell.
        inputs = model_input.iloc[:, 0].explode().tolist()
        predictions: dict[int, Any] = {}
        for start in range(0, len(inputs), _BATCH):
            for batch in self._task.encode_inputs(inputs[start : start + _BATCH]):
                tensors = {k: torch.from_numpy(a).to(self._device) for k, a in batch.inputs.items()}
                with torch.no_grad():
                    written, _ = self._network.predict(self._model, replace(batch, inputs=tensors))
                predictions.update(zip([start + at for at in batch.lines], written, strict=True))
                for at, warning in batch.warnings.items():  # the answer is a list of texts alone
                    _LOG.warning("Row %d: %s", start + batch.lines[at] + 1, warning)
        return [predictions[at] for at in range(len(inputs))]


_load_pyfunc = Predictor  # the name that MLflow calls
