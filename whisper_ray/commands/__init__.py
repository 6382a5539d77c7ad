"""One file a verb. `Config` ends here: each verb resolves it, and calls the layers below."""

from collections.abc import Collection

from whisper_ray.config import Config
from whisper_ray.errors import UserError, did_you_mean
from whisper_ray.exporting import FORMATS


def require_registered(config: Config) -> None:
    """The schema does not list tasks or export formats, so that adding one is a single line."""
    _require_among(FORMATS, "export.format", config.export.format)
    if config.task is not None:
        from whisper_ray.tasks import TASKS

        _require_among(TASKS, "task", config.task)


def _require_among(known: Collection[str], key: str, name: str) -> None:
    if name not in known:
        hint = did_you_mean(name, known)
        raise UserError(f"{key}={name} is not known.{hint} Give one of {', '.join(known)}.")
