"""The step of `train` and `tune` in which a model writes queries for a retrieval corpus."""

from functools import partial

from whisper_ray.commands.preflight import inference_job
from whisper_ray.config import Config, load_config
from whisper_ray.data.index import Index, fingerprint_of
from whisper_ray.errors import UserError, counted
from whisper_ray.inference.predictions import Predictions
from whisper_ray.inference.progress_folder import DONE
from whisper_ray.job.specs import task_of
from whisper_ray.job.weights import plain_weights
from whisper_ray.locations import Location, locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.lock import locked
from whisper_ray.storage import json_lines
from whisper_ray.storage.label_folder import LabelFolder
from whisper_ray.tasks.retrieval.generator import QueryGenerator

_FILE = "queries.jsonl"


def generate_queries(config: Config, terminal: Terminal, training: Index) -> Location:
    """The file that they are kept in. It is made once, and a stop loses nothing."""
    settings = config.retrieval
    how = (settings.generator, settings.generator_prefix, settings.generated, config.train.seed)
    name = fingerprint_of(training.fingerprint, *how)
    folder = LabelFolder.of_run(locate(str(config.data.prepared)), name).files
    if (file := folder.path / _FILE).exists():
        return file
    with plain_weights(settings.generator, terminal) as weights, locked(folder.path):
        own = {"model": weights.model, "task": "text", "text.prefix": settings.generator_prefix}
        config = load_config(config, {"text": None, "eval": None, "lora": None}, own)
        generator = QueryGenerator((task := task_of(config)).model, task.spec)
        passages = generator.passages(training)
        terminal.say(
            f"{settings.generator} writes queries for {counted(len(passages), 'passage')}."
        )
        done = Predictions(passages, folder, terminal)
        done.finish(partial(inference_job, config, generator, passages, terminal), can_resume=True)
        rows = [
            {"text_id": row["id"], "text": query}
            for row in done.predictions(0).values()
            for query in row["queries"]
        ]
        if not rows:
            raise UserError(
                f"retrieval.generator={settings.generator} wrote nothing. Give a model that was "
                "tuned to ask questions, or set retrieval.generator_prefix."
            )
        folder.write(_FILE, json_lines(rows))
        folder.remove(DONE)
    terminal.say(f"{len(rows):,} queries are in {file}. The first: {rows[0]['text']!r}")
    return file
