"""Where the store is, and how to name it, or anything else, without a password."""

import os
import re
from pathlib import Path

from whisper_ray.config import Config
from whisper_ray.locations import Location

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:[^\s\"']*|[^/\s]*)@")  # a password may hold a /
_SECRET_OPTION = re.compile(
    r"(?i)([?&][\w.-]*(?:token|secret|key|pass|pwd|sig|credential)[\w.-]*=)[^&\s\"']+"
)


def tracking_uri(config: Config, output: Location) -> str:
    uri = config.mlflow.uri or os.environ.get("MLFLOW_TRACKING_URI")
    beside = output.parent if isinstance(output, Path) else Path.cwd()
    uri = uri or f"sqlite:///{beside / 'mlflow.db'}"
    if database := sqlite_file(uri):
        return f"sqlite:///{database.absolute()}"
    return uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def without_secrets(uri: str) -> str:
    return re.sub(r"(?<=://)(?:[^/:]*:.*|[^/]*)@", "", uri).partition("?")[0]


def scrubbed(text: str) -> str:
    """Any text, without the secrets of the URIs in it."""
    return _SECRET_OPTION.sub(r"\1...", _CREDENTIALS.sub("", text))
