"""The types that the config's sections share."""

import codecs
import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from whisper_ray.redaction import bare_login, holds_secret

_NO_SECRETS = (
    "put credentials in the environment, where they are not logged, and give a path or a plain URI "
    "such as s3://BUCKET/KEY"
)
# MLflow needs its own; the rest is free text.
_MAY_HOLD_SECRETS = ("uri", "prefix", "generator_prefix", "prompt")


def _is_uri(path: str) -> bool:
    if "://" in path and not re.match(r"(s3|gs|hf)://[^/?]", path):
        raise ValueError(
            "give a path, or a URI such as s3://BUCKET/KEY. Only s3, gs and hf are read, so "
            "download anything else first"
        )
    return "://" in path


def _existing(name: str) -> str:
    """Of what must be there already, `USER:PASSWORD@HOST` is an address unless it is."""
    if bare_login(name) and not os.path.exists(name):  # noqa: PTH110
        raise ValueError(_NO_SECRETS)
    return name


def _model_name(name: str) -> str:
    name = name.removeprefix("file://")
    return name if _is_uri(name) else _existing(name)


def _absolute(path: str) -> str:
    path = path.removeprefix("file://")
    if _is_uri(path):
        return path
    # Ray's workers run in another folder. Links stay as they are: audio is sought beside them.
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def _corpus_path(path: str) -> str:
    """OWNER/NAME is a dataset on the Hub, unless OWNER is a folder here."""
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w-]*(\.\d[\w.-]*)?", path)
    is_local = not is_id or os.path.exists(path.partition("/")[0])  # noqa: PTH110
    return _absolute(_existing(path)) if is_local else f"hf://datasets/{path}"


def known_encoding(name: str) -> str:
    try:
        "".encode(name)  # some codecs, such as zlib, are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("not a known encoding, such as cp1252") from None


Auto = Literal["auto"]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, le=10**9)]
Size = Annotated[int, Field(gt=0, le=10**6)]
"""Of a batch, in rows, or of a row, in tokens."""
Few = Annotated[int, Field(gt=0, le=10**4)]
ModelName = Annotated[str, AfterValidator(_model_name)]
PathOrUri = Annotated[str, AfterValidator(_absolute)]
CorpusPath = Annotated[str, AfterValidator(_corpus_path)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_secrets(cls, value: Any, field: ValidationInfo) -> Any:
        """What never gets into a config cannot reach a file or a log from it."""
        is_checked = isinstance(value, str) and field.field_name not in _MAY_HOLD_SECRETS
        if is_checked and holds_secret(value):
            raise ValueError(_NO_SECRETS)
        return value
