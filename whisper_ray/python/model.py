"""A model that stays in this process's memory, for one input after another. It needs no Ray."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, overload
from weakref import finalize

import torch

from whisper_ray import audio
from whisper_ray.config import Config
from whisper_ray.errors import UserError
from whisper_ray.job.specs import task_of
from whisper_ray.job.weights import asked_blend, plain_weights
from whisper_ray.locations import locate, with_retries
from whisper_ray.python.results import Prediction
from whisper_ray.python.rows import audio_file, is_an_array
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.loaded import INPUTS_AT_ONCE, batches_of, load_model

_NO_RATE = "The array was taken to be at 16,000 Hz. If it is not, pass sampling_rate."


class Model:
    """Made by `whisper_ray.load`. It decodes as `predict` does."""

    def __init__(self, config: Config, terminal: Terminal) -> None:
        finalize(self, (stack := ExitStack()).close)  # a merged checkpoint's files are mapped
        weights = stack.enter_context(plain_weights(config.model, terminal, asked_blend(config)))
        self.name = str(config.model)
        self._task = task_of(config.model_copy(update={"model": weights.model}))
        if config.device == "cuda" and not torch.cuda.is_available():
            raise UserError("device=cuda, and torch finds no GPU. Run `whisper-ray doctor`.")
        on_gpu = config.device != "cpu" and torch.cuda.is_available()
        dtypes = {"bf16": torch.bfloat16, "fp16": torch.float16}
        dtype = dtypes.get(config.train.precision, torch.float32)
        self._network, self._model = self._task.network(), load_model(self._task, on_gpu, dtype)

    def __repr__(self) -> str:
        return f"<whisper_ray.Model {self.name}: {self._task.name}, on {self._model.device.type}>"

    def transcribe(
        self,
        sound: Any,
        sampling_rate: int | None = None,
        language: str | None = None,
        words: bool | None = None,
    ) -> Prediction:
        """A path, a file's bytes, or an array of samples at that rate, or else at 16,000 Hz."""
        if not self._task.reads_audio:
            raise UserError(f"{self.name} reads text. Call it with one, as in model('...').")
        spec = self._task.spec
        data = spec.data.model_copy(update={"language": language or spec.data.language})
        network = replace(spec.network, words=spec.network.words if words is None else words)
        task = self._task.with_spec(replace(spec, data=data, network=network))
        (heard,) = self._infer(task, task.network(), [_bytes_of(sound, sampling_rate)])
        if not heard.text and is_an_array(sound) and not sampling_rate:
            heard["warning"] = f"{_NO_RATE} {heard.get('warning', '')}".strip()
        return heard

    @overload
    def __call__(self, inputs: list[Any]) -> list[Prediction]: ...

    @overload
    def __call__(self, inputs: Any) -> Any: ...

    def __call__(self, inputs: Any) -> Any:
        """A text or a recording; or a list of them, which are then decoded in batches."""
        is_many = isinstance(inputs, list) and not is_an_array(inputs)
        items = inputs if is_many else [inputs]
        if not self._task.reads_audio and not all(isinstance(item, str) for item in items):
            raise UserError(f"{self.name} reads text. Give a string, or a list of them.")
        found = []
        for first in range(0, len(items), INPUTS_AT_ONCE):
            some = items[first : first + INPUTS_AT_ONCE]
            some = [_bytes_of(item, None) for item in some] if self._task.reads_audio else some
            found += self._infer(self._task, self._network, some)
        return found if is_many else found[0]

    def _infer(self, task: Task, network: Any, inputs: Sequence[Any]) -> list[Prediction]:
        rows: dict[int, dict[str, Any]] = {}
        try:
            batches = list(batches_of(task, inputs, self._model.device))
        except audio.UndecodableError as error:
            raise UserError(f"The audio cannot be decoded ({error}). Check the file.") from None
        for batch in batches:
            with torch.no_grad():
                made = network.infer(self._model, batch)
            for at, (line, row) in enumerate(zip(batch.lines, made, strict=True)):
                warning = {"warning": batch.warnings[at]} if at in batch.warnings else {}
                rows[line] = task.join_parts([row | warning])
        rows = task.refined(inputs, rows)
        return [Prediction(rows[at]) for at in range(len(inputs))]


def _bytes_of(sound: Any, rate: int | None) -> bytes:
    content, _ = audio_file(sound, rate)
    if isinstance(content, bytes):
        return content
    if not (file := locate(content)).is_file():
        raise UserError(f"{content} is not a file. Check the path.")
    return with_retries(file.read_bytes, file)
