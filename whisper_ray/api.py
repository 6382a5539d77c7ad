"""The verbs, as functions. Each returns what its command prints under `--json`.

Each takes any number of sources, later ones winning: a YAML file, `key=value` words, mappings
(nested, or with dotted keys) and `Config`s; then keywords.

    whisper_ray.train("job.yaml", "train.epochs=1", output="runs/first", data={"language": "de"})
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whisper_ray import process
from whisper_ray.errors import redacted_errors
from whisper_ray.redaction import learn_secrets

if TYPE_CHECKING:
    from whisper_ray.config import ConfigSource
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


def _run(verb: str, *sources: ConfigSource) -> dict[str, Any]:
    """Calls `commands/VERB.py`. Imports are late, so that `--help` and errors answer at once."""
    learn_secrets()
    with redacted_errors(), process.borrowed():
        from whisper_ray.commands import check_config
        from whisper_ray.config import load_config
        from whisper_ray.hub import forget_commits
        from whisper_ray.reporting.terminal import Terminal

        config = load_config(*sources)
        learn_secrets(config.mlflow.uri or "")
        check_config(config, verb)
        forget_commits()
        with Terminal() as terminal:
            return getattr(import_module(f"whisper_ray.commands.{verb}"), verb)(config, terminal)


def check(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Audit the corpora without training: what would be left out, and what looks wrong."""
    return _run("check", *sources, settings)


def label(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Turn `data.input`'s recordings, with transcripts or none, into a manifest to train on."""
    return _run("label", *sources, settings)


def plan(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Say what a job needs, and how it would run, here or on the `hardware` named."""
    return _run("plan", *sources, settings)


def train(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Fine-tune `model` on `data.train`, and write the run to `output`."""
    return _run("train", *sources, settings)


def tune(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Search for the best learning rate, batch size and accumulation, or any `tune.space`."""
    return _run("tune", *sources, settings)


def evaluate(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Score `model` on `data.eval`, by real generation."""
    return _run("evaluate", *sources, settings)


def predict(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Run `model` on `data.input`: audio of any length, texts or queries."""
    return _run("predict", *sources, settings)


def export(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Write `model` to `export.to` for Hugging Face or faster-whisper, and check the copy."""
    return _run("export", *sources, settings)


def doctor(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Check this machine or cluster by real updates, with no download."""
    return _run("doctor", *sources, settings)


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
