"""The verbs, as functions. Each returns what its command prints under `--json`.

Each takes any number of sources, later ones winning: a YAML file, `key=value` words, mappings
(nested, or with dotted keys) and `Config`s; then keywords.

    whisper_ray.train("job.yaml", "train.epochs=1", output="runs/first", data={"language": "de"})
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from whisper_ray.config import ConfigSource, load_config
from whisper_ray.terminal import Terminal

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


def check(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Audit the corpora without training: what would be left out, and what looks wrong."""
    config = load_config(*sources, settings)
    from whisper_ray import checking

    with Terminal() as terminal:
        return checking.check(config, terminal)


def plan(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Say what a job needs, and how it would run, here or on the `hardware` named."""
    config = load_config(*sources, settings)
    from whisper_ray.training import planning

    with Terminal() as terminal:
        return planning.plan(config, terminal)


def train(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Fine-tune `model` on `data.train`, and write the run to `output`."""
    config = load_config(*sources, settings)
    from whisper_ray.training import driver

    with Terminal() as terminal:
        return driver.train(config, terminal)


def tune(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Search for the best learning rate, batch size and accumulation, or any `tune.space`."""
    config = load_config(*sources, settings)
    from whisper_ray.tuning import sweep

    with Terminal() as terminal:
        return sweep.tune(config, terminal)


def evaluate(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Score `model` on `data.eval`, by real generation."""
    config = load_config(*sources, settings)
    from whisper_ray.inference import evaluating

    with Terminal() as terminal:
        return evaluating.evaluate(config, terminal)


def predict(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Run `model` on `data.input`: audio of any length, texts or queries."""
    config = load_config(*sources, settings)
    from whisper_ray.inference import predicting

    with Terminal() as terminal:
        return predicting.predict(config, terminal)


def export(*sources: ConfigSource, **settings: Any) -> dict[str, Any]:
    """Write `model` to `export.to` for Hugging Face or faster-whisper, and check the copy."""
    config = load_config(*sources, settings)
    from whisper_ray import exporting

    with Terminal() as terminal:
        return exporting.export(config, terminal)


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
