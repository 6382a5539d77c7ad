"""One file a verb. `Config` ends here: each verb resolves it, and calls the layers below."""

from collections.abc import Collection

from whisper_ray.config import Config
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.exporting import FORMATS


def check_config(config: Config, verb: str) -> None:
    """What the schema cannot: it lists no tasks or formats, so that adding one is a single line."""
    _require_among(FORMATS, "export.format", config.export.format)
    if config.task is not None:
        from whisper_ray.tasks import TASKS

        _require_among(TASKS, "task", config.task)
    if verb == "tune":  # here, because the verb's own module imports Ray
        from whisper_ray.tuning.space import Space

        Space.over(config.tune.space or {}, config)


def _require_among(known: Collection[str], key: str, name: str) -> None:
    if name not in known:
        hint = did_you_mean(name, known)
        raise UserError(f"{key}={name} is not known.{hint} Give one of {', '.join(known)}.")
