"""The verbs, as functions. Each returns what its command prints under `--json`.

Each takes any number of sources, later ones winning: a YAML file, `key=value` words, mappings
(nested, or with dotted keys) and `Config`s; then keywords.

    whisper_ray.train("job.yaml", "train.epochs=1", output="runs/first", data={"language": "de"})
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whisper_ray import process
from whisper_ray.errors import redacted_errors
from whisper_ray.redaction import learn_secrets

if TYPE_CHECKING:
    from whisper_ray.config import Config, ConfigSource
    from whisper_ray.reporting.terminal import Terminal
else:
    ConfigSource = Any  # for callers that resolve the hints

_DEMO_CORPUS = Path(__file__).parent / "demo_corpus"
_DEMO = {
    "model": "openai/whisper-tiny",
    "output": "runs/demo",
    "data.train": _DEMO_CORPUS / "train.tsv",
    "data.eval": _DEMO_CORPUS / "eval.tsv",
    "data.language": "en",
    "train.epochs": 1.5,
}

# The imports below are late, so that `--help` and config errors answer at once.


@contextmanager
def _invocation(*sources: ConfigSource) -> Iterator[tuple[Config, Terminal]]:
    learn_secrets()
    with redacted_errors(), process.borrowed():
        from whisper_ray.commands import require_registered
        from whisper_ray.config import load_config
        from whisper_ray.hub import forget_commits
        from whisper_ray.reporting.terminal import Terminal

        config = load_config(*sources)
        learn_secrets(config.mlflow.uri or "")
        require_registered(config)
        forget_commits()
        with Terminal() as terminal:
            yield config, terminal


def check(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Audit the corpora without training: what would be left out, and what looks wrong."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.check import check

        return check(config, terminal)


def plan(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Say what a job needs, and how it would run, here or on the `hardware` named."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.plan import plan

        return plan(config, terminal)


def train(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Fine-tune `model` on `data.train`, and write the run to `output`."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.train import train

        return train(config, terminal)


def tune(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Search for the best learning rate, batch size and accumulation, or any `tune.space`."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.tuning.space import check_space

        check_space(config)
        from whisper_ray.commands.tune import tune

        return tune(config, terminal)


def evaluate(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Score `model` on `data.eval`, by real generation."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.evaluate import evaluate

        return evaluate(config, terminal)


def predict(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Run `model` on `data.input`: audio of any length, texts or queries."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.predict import predict

        return predict(config, terminal)


def export(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Write `model` to `export.to` for Hugging Face or faster-whisper, and check the copy."""
    with _invocation(*sources, settings) as (config, terminal):
        from whisper_ray.commands.export import export

        return export(config, terminal)


def demo(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Teach whisper-tiny a boatbuilder's vocabulary, from a small synthetic corpus."""
    return train(_DEMO, *sources, **settings)


def register_reader(
    name: str, claims: Callable[[Any], bool], read: Callable[[Any], Iterable[Mapping[str, Any]]]
) -> None:
    """Teach every verb a format of speech corpus. Both functions are given its path.

    `read` yields rows as a table has them: `audio` and `text`, and perhaps `start`, `end`,
    `speaker` and `language`.
    """
    from whisper_ray.data.readers import custom

    custom.registered[name] = custom.Reader(claims, read)
