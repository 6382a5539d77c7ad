"""All that differs between models. A new task is one module, and one entry in `TASKS`."""

from dataclasses import dataclass, replace
from typing import Any

from whisper_ray.config import DataConfig
from whisper_ray.data.corpora import corpus_path, require_corpora
from whisper_ray.data.index import Index
from whisper_ray.data.readers.detect import detect_task
from whisper_ray.data.types import OnRows, Split
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.hub.sizes import require_sizes
from whisper_ray.locations import Location
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.retrieval.task import RetrievalTask
from whisper_ray.tasks.specs import TaskSpec
from whisper_ray.tasks.speech.task import SpeechTask
from whisper_ray.tasks.text.saved_settings import SavedSettings
from whisper_ray.tasks.text.task import TextTask

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        SpeechTask,
        TextTask,
        RetrievalTask,
    )
}


def find_model(name: str | None) -> ModelFiles:
    if name is None:
        raise UserError("Set model to a Hub id or a folder, as in model=openai/whisper-small.")
    return ModelFiles.find(name).with_base()


def tasks_for(shape: dict[str, Any], model: str | None, asked: str | None) -> list[type[Task]]:
    """Those that a model with this `config.json` can do, or else the one that was asked for."""
    if not (family := shape.get("model_type")):
        raise UserError(
            f"model={model}: config.json has no model_type. Give a folder that "
            "transformers saved, and not one converted for another runtime."
        )
    if not (able := [task for task in TASKS.values() if family in task.families]):
        raise UserError(
            f"model={model} is a {family} model. "
            "Give a Whisper model, or one of T5, Flan-T5, mT5, umT5 and ByT5."
        )
    if asked and TASKS[asked] not in able:
        raise UserError(
            f"task={asked} does not suit model={model}, a {family} model. "
            "Whisper does speech; T5 models do text and retrieval."
        )
    require_sizes(shape, str(model))
    return [TASKS[asked]] if asked else able


def create_task(name: str | None, spec: TaskSpec, asked: str | None = None) -> Task:
    """Unless one is asked for, it follows from the model, what that was tuned for, or the data."""
    model, data = find_model(name), spec.data
    first, *others = tasks_for(model.read_json("config.json"), name, asked)
    inferred = None if data.train or not others else SavedSettings.read(model).task
    if others and not inferred and (data.train or data.eval):
        inferred = task_of_corpus(data).name
    return next((task for task in others if task.name == inferred), first)(model, spec)


def task_of_corpus(data: DataConfig) -> type[Task]:
    split: Split = "train" if data.train else "eval"
    corpus, own = require_corpora(data, split)[0]
    return TASKS[detect_task(corpus_path(corpus.path, split), own)]


@dataclass(frozen=True)
class WithoutModel:
    """For `check`: it reads a corpus as a task does, but for what needs a tokenizer."""

    task: type[Task]
    spec: TaskSpec

    @property
    def ranks_documents(self) -> bool:
        return self.task.ranks_documents

    def index(self, path: Location, split: Split, on_rows: OnRows, data: DataConfig) -> Index:
        index = self.task.index_without_model(path, split, replace(self.spec, data=data), on_rows)
        index.notes.append("Set model to check the text against its vocabulary and its limits too.")
        return index

    def learn(self, index: Index, split: Split) -> None:
        """There is no model to save."""

    def fit_vocabulary(self, training: Index) -> bool:
        return False
