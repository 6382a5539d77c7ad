"""The verbs, as functions. Each returns what its command prints under `--json`.

Each takes any number of sources, later ones winning: a YAML file, `key=value` words, mappings
(nested, or with dotted keys) and `Config`s; then keywords. A corpus may be a table in memory.

    whisper_ray.train("job.yaml", "train.epochs=1", output="runs/first", data={"train": frame})
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from whisper_ray import process
from whisper_ray.callbacks import Callback
from whisper_ray.errors import redacted_errors
from whisper_ray.python import results
from whisper_ray.redaction import learn_secrets

if TYPE_CHECKING:
    from whisper_ray.config import Config, ConfigSource
    from whisper_ray.python.model import Model
    from whisper_ray.reporting.terminal import Terminal
else:
    Config = ConfigSource = Model = Terminal = Any  # for callers that resolve the hints

R = TypeVar("R", bound=results.Result)

_DEMO_CORPUS = Path(__file__).parent / "demo_corpus"
_DEMO = {
    "model": "openai/whisper-tiny",
    "output": "runs/demo",
    "data.train": _DEMO_CORPUS / "train.tsv",
    "data.eval": _DEMO_CORPUS / "eval.tsv",
    "data.language": "en",
    "train.epochs": 1.5,
}


@contextmanager
def _begin(verb: str, sources: Iterable[ConfigSource]) -> Iterator[tuple[Config, Terminal]]:
    """Imports are late, so that `--help` and errors answer at once."""
    learn_secrets()
    with redacted_errors(), process.borrowed():
        from whisper_ray.hub import forget_commits
        from whisper_ray.python.settings import configured
        from whisper_ray.reporting.terminal import Terminal

        with Terminal() as terminal, configured(verb, list(sources), terminal) as config:
            forget_commits()
            yield config, terminal


def _run(kind: type[R], *sources: ConfigSource, **more: Any) -> R:
    """Calls `commands/VERB.py`."""
    with _begin(kind.verb, sources) as (config, terminal):
        command = getattr(import_module(f"whisper_ray.commands.{kind.verb}"), kind.verb)
        return kind(command(config, terminal, **more))


def check(*sources: ConfigSource, **settings: Any) -> results.CheckResult:
    """Audit the corpora without training: what would be left out, and what looks wrong."""
    return _run(results.CheckResult, *sources, settings)


def label(*sources: ConfigSource, **settings: Any) -> results.LabelResult:
    """Turn recordings, with transcripts or none, into a manifest to train on."""
    return _run(results.LabelResult, *sources, settings)


def plan(*sources: ConfigSource, **settings: Any) -> results.PlanResult:
    """Say what a job needs, and how it would run, here or on the `hardware` named."""
    return _run(results.PlanResult, *sources, settings)


def train(
    *sources: ConfigSource, callback: Callback | None = None, **settings: Any
) -> results.TrainResult:
    """Fine-tune `model` on `data.train`, and write the run to `output`."""
    return _run(results.TrainResult, *sources, settings, callback=callback)


def tune(*sources: ConfigSource, **settings: Any) -> results.TuneResult:
    """Search for the best learning rate, batch size and accumulation, or any `tune.space`."""
    return _run(results.TuneResult, *sources, settings)


def evaluate(*sources: ConfigSource, **settings: Any) -> results.EvaluateResult:
    """Score `model` on `data.eval`, by real generation."""
    return _run(results.EvaluateResult, *sources, settings)


def predict(*sources: ConfigSource, **settings: Any) -> results.PredictResult:
    """Run `model` on `data.input`: audio of any length, texts or queries."""
    return _run(results.PredictResult, *sources, settings)


def export(*sources: ConfigSource, **settings: Any) -> results.ExportResult:
    """Write `model` for transformers, faster-whisper, whisper.cpp or openai-whisper."""
    return _run(results.ExportResult, *sources, settings)


def doctor(*sources: ConfigSource, **settings: Any) -> results.DoctorResult:
    """Check this machine or cluster by real updates, with no download."""
    return _run(results.DoctorResult, *sources, settings)


def demo(*sources: ConfigSource, **settings: Any) -> results.TrainResult:
    """Teach whisper-tiny a boatbuilder's vocabulary, from a small synthetic corpus."""
    return train(_DEMO, *sources, **settings)


def load(
    model: str | PathLike[str] | Mapping[str, Any], *sources: ConfigSource, **settings: Any
) -> Model:
    """Keep a model in memory: a run, a folder, a Hub id, or what `train` or `tune` returned."""
    name = model["model_dir"] if isinstance(model, Mapping) else fspath(model)
    with _begin("predict", [*sources, settings, {"model": name}]) as (config, terminal):
        from whisper_ray.python.model import Model

        return Model(config, terminal)


def register_reader(
    name: str, claims: Callable[[Any], bool], read: Callable[[Any], Iterable[Mapping[str, Any]]]
) -> None:
    """Teach every verb a format of speech corpus. Both functions are given its path.

    `read` yields rows as a table has them: `audio` and `text`, and perhaps `start`, `end`,
    `speaker` and `language`.
    """
    from whisper_ray.data.readers import custom

    custom.registered[name] = custom.Reader(claims, read)
