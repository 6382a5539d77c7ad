"""Whisper as a listener: it gives what it hears, when, and how well a transcript fits."""

from dataclasses import fields, replace
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.config.data import Recordings
from whisper_ray.data.index import Index
from whisper_ray.data.types import OnRows, Split
from whisper_ray.errors import UserError
from whisper_ray.locations import Location
from whisper_ray.tasks.base import Network, Task
from whisper_ray.tasks.speech.indexer import ClipIndexer
from whisper_ray.tasks.speech.task import SpeechTask


class LabellingTask(SpeechTask):
    """Its `input` is whole recordings, each with its transcript if it has one."""

    @classmethod
    def like(cls, task: Task, times_words: bool) -> "LabellingTask":
        if not task.reads_audio:
            raise UserError(f"model={task.model.name} cannot listen. Give a Whisper model.")
        network = replace(task.spec.network, words=times_words, timestamps=False)
        # Recordings are cut at the pauses that the detector finds. A window that fails is heard
        # again in parts, which does more good than sampling.
        decode = task.spec.decode.model_copy(update={"vad": True, "retries": 0})
        return cls(task.model, replace(task.spec, network=network, decode=decode))

    def index(
        self, path: Location, split: Split, on_rows: OnRows = None, data: DataConfig | None = None
    ) -> Index:
        data = data or self.spec.data
        if data.translate or self.translates:
            raise UserError(
                "A translation has its words in another order, and cannot be aligned. "
                "Label the speech in its own language, with data.translate=false."
            )
        return super().index(path, split, on_rows, data.as_a(Recordings))

    def _indexer(self, split: Split, data: DataConfig) -> ClipIndexer:
        return replace(super()._indexer(split, data), keeps_whole=True)

    def network(self) -> Network:
        from whisper_ray.labelling.network import ListeningNetwork

        stock = super().network()
        return ListeningNetwork(*(getattr(stock, field.name) for field in fields(ListeningNetwork)))

    def join_parts(self, parts: list[dict[str, Any]]) -> dict[str, Any]:
        speech = [region for part in parts for region in part["speech"]]
        return super().join_parts(parts) | {"speech": speech}
