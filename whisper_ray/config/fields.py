"""The types that the config's sections share."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)


def _absolute(path: str) -> str:
    path = path.removeprefix("file://")
    if uri := re.match(r"(\w+)://([^/?]*)", path):
        if uri[1] not in ("s3", "gs", "hf") or not uri[2]:
            raise ValueError("give a path, or a URI such as s3://BUCKET/KEY")
        if "@" in uri[2]:
            raise ValueError("put credentials in the environment, where they are not logged")
        return path
    # Ray's workers run in another folder. Links stay as they are: audio is sought beside them.
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def _corpus_path(path: str) -> str:
    """OWNER/NAME is a dataset on the Hub, unless OWNER is a folder here."""
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w-]*(\.\d[\w.-]*)?", path)
    is_local = not is_id or Path(path.partition("/")[0]).exists()
    return _absolute(path) if is_local else f"hf://datasets/{path}"


def known_encoding(name: str) -> str:
    try:
        "".encode(name)  # some codecs, such as zlib, are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("not a known encoding, such as cp1252") from None


Auto = Literal["auto"]
Share = Annotated[float, Field(ge=0, le=1)]
PathOrUri = Annotated[str, AfterValidator(_absolute)]
CorpusPath = Annotated[str, AfterValidator(_corpus_path)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
