"""Removes secrets from any text, on its way to a message, a log, a stored file or MLflow."""

import re

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:[^\s\"']*|[^/\s]*)@")  # a password may hold a /
_SECRET_OPTION = re.compile(
    r"(?i)([?&][\w.-]*(?:token|secret|key|pass|pwd|sig|credential)[\w.-]*=)[^&\s\"']+"
)


def redact(text: str) -> str:
    return _SECRET_OPTION.sub(r"\1...", _CREDENTIALS.sub("", text))
