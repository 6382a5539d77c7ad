"""WebDataset shards: tars in which the files of one clip share a name, up to its first dot.

Nothing is unpacked. The index holds each clip's byte range, and names are only ever ids.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record, Reject
from whisper_ray.data.readers.embedded import Embedded, measured, with_embedded_audio
from whisper_ray.data.readers.folders import suffix_of
from whisper_ray.data.readers.objects import parse_json
from whisper_ray.data.readers.textfile import LONGEST_LINE
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, seekable

LARGEST_CLIP_BYTES = 2**30
_BLOCK = tarfile.BLOCKSIZE


def find(names: list[str]) -> list[str]:
    return [name for name in names if suffix_of(name) == ".tar"]


def is_tar(file: Location) -> bool:
    with file.open("rb") as stream:
        return stream.read(262)[257:] == b"ustar" or suffix_of(file.name) == ".tar"


def read_webdataset(file: Location, data: DataConfig) -> Iterator[Record]:
    return with_embedded_audio(file, _samples(file, data), data)


def _samples(file: Location, data: DataConfig) -> Iterator[Embedded]:
    try:
        with seekable(file) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            members = (m for m in tar if not m.isdir() and "/._" not in f"/{m.name}")
            for line, (key, parts) in enumerate(_by_sample(members), 1):
                yield _sample(file, line, key, parts, stream, data)
            stream.seek(tar.offset)  # tarfile takes a cut, or a bad header, for the end
            if stream.read(_BLOCK) != bytes(_BLOCK):
                raise tarfile.ReadError("it does not end as a tar does")
    except (tarfile.TarError, ValueError) as error:
        raise UserError(
            f"{file} is damaged or compressed ({error}). Give a whole, uncompressed tar."
        ) from None


def _by_sample(members: Iterator[tarfile.TarInfo]) -> Iterator[tuple[str, list[tarfile.TarInfo]]]:
    """Where that would put several clips in one sample, their names have dots of their own."""
    for key, group in groupby(members, lambda member: re.sub(r"\.[^/]*$", "", member.name)):
        parts = list(group)
        if sum(suffix_of(part.name) in audio.SUFFIXES for part in parts) < 2:
            yield key, parts
        else:
            by_stem = groupby(parts, lambda member: member.name.rpartition(".")[0])
            yield from ((stem, list(own)) for stem, own in by_stem)


def _sample(
    file: Location, line: int, key: str, parts: Any, stream: Any, data: DataConfig
) -> Embedded:
    cells: dict[str, Any] = {}
    sound: dict[str, Any] | Reject = Reject(line, "missing", f"{key} has no audio next to it")
    for member in parts:
        kind, is_audio = suffix_of(member.name)[1:], suffix_of(member.name) in audio.SUFFIXES
        if not member.isreg() or member.issparse():
            return line, {}, Reject(line, "unsupported", f"{member.name} is not a plain file")
        if member.size > (LARGEST_CLIP_BYTES if is_audio else LONGEST_LINE):
            return line, {}, Reject(line, "too_large", f"{member.name} is {member.size:,} bytes")
        stream.seek(member.offset_data)
        content = stream.read(member.size)
        if is_audio:
            where = {"audio": str(file), "at": member.offset_data, "size": member.size}
            sound = measured(line, key, content, where)
            continue
        try:
            text = io.TextIOWrapper(io.BytesIO(content), data.encoding or "utf-8-sig").read()
            cells |= parse_json(text) if kind == "json" else {kind: text}
        except (ValueError, TypeError, RecursionError):
            if kind in ("json", "txt"):
                return line, {}, Reject(line, "malformed", f"{member.name} is not UTF-8 {kind}")
    return line, cells | {"path": key}, sound
