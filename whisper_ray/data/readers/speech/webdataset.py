"""WebDataset shards: tars in which the files of one clip share a name, up to its first dot.

Nothing is unpacked. The index holds each clip's byte range, and names are only ever ids.
"""

import tarfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Self

from whisper_ray import audio
from whisper_ray.data.readers.base import Reader
from whisper_ray.data.readers.files.listing import suffix_of
from whisper_ray.data.readers.files.textfile import LONGEST_LINE
from whisper_ray.data.readers.speech.embedded import Sample, measured, read_samples
from whisper_ray.data.readers.tables.json_rows import TooDeep, parse_json
from whisper_ray.data.rows import Embedded, Record, Reject
from whisper_ray.errors import UserError
from whisper_ray.locations import Location, seekable

LARGEST_CLIP_BYTES = 2**30
LARGEST_HEADER_BYTES = 2**15  # of a long name, or of pax attributes
_BLOCK = tarfile.BLOCKSIZE
_EXTENSIONS = (b"x", b"X", b"g", b"L", b"K")


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Self:
        """`tarfile` would read an extended header whole, whatever size it claims."""
        member = super().frombuf(buf, encoding, errors)
        if member.type in _EXTENSIONS and not 0 <= member.size <= LARGEST_HEADER_BYTES:
            raise ValueError(f"a header is over {LARGEST_HEADER_BYTES:,} bytes, which is the limit")
        return member


class WebDataset(Reader):
    suffixes = (".tar",)
    is_preferred = False

    def read(self, file: Location) -> Iterator[Record]:
        return read_samples(file, _samples(file, self.data.encoding or "utf-8-sig"), self.data)


def _samples(file: Location, encoding: str) -> Iterator[Sample]:
    try:
        with seekable(file) as stream, tarfile.open(None, "r:", stream, tarinfo=_Member) as tar:
            members = (m for m in _members(tar) if not m.isdir() and "/._" not in f"/{m.name}")
            for line, (key, parts) in enumerate(_by_sample(members), 1):
                yield _sample(line, key, parts, stream, encoding)
            stream.seek(tar.offset)  # tarfile takes a cut, or a bad header, for the end
            if stream.read(_BLOCK) != bytes(_BLOCK):
                raise tarfile.ReadError("it does not end as a tar does")
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise UserError(
            f"{file} is damaged or compressed ({error}). Give a whole, uncompressed tar."
        ) from None


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in iter(tar.next, None):
        if member.size < 0 or len(tar.pax_headers) > 100:  # each member copies the global ones
            raise tarfile.ReadError(f"the header of {member.name[:80]} is not valid")
        yield member


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _by_sample(members: Iterator[tarfile.TarInfo]) -> Iterator[tuple[str, list[tarfile.TarInfo]]]:
    """Where that would put several clips in one sample, their names have dots of their own."""
    for key, group in groupby(members, _key):
        parts = list(group)
        if sum(suffix_of(part.name) in audio.SUFFIXES for part in parts) < 2:
            yield key, parts
        else:
            by_stem = groupby(parts, lambda member: member.name.rpartition(".")[0])
            yield from ((stem, list(own)) for stem, own in by_stem)


def _sample(line: int, key: str, parts: Any, stream: Any, encoding: str) -> Sample:
    """Each file's suffix says what it is: the audio, JSON cells, or the one cell of that name."""
    cells: dict[str, Any] = {}
    sound: Embedded | Reject = Reject(line, "missing", f"{key} has no audio next to it")
    fault = None
    for member in parts:
        kind, is_audio = suffix_of(member.name)[1:], suffix_of(member.name) in audio.SUFFIXES
        if not member.isreg() or member.issparse():
            fault = Reject(line, "unsupported", f"{member.name} is not a plain file")
            break
        if member.size > (limit := LARGEST_CLIP_BYTES if is_audio else LONGEST_LINE):
            detail = f"{member.name} is {member.size:,} bytes, and the limit is {limit:,}"
            fault = Reject(line, "too_large", detail)
            continue
        stream.seek(member.offset_data)
        content = stream.read(member.size)
        try:
            if is_audio:
                sound = measured(line, key, content, member.offset_data)
            elif kind == "json":
                cells |= parse_json(content.decode(encoding))
            else:  # the table rejects bytes that are not text, if it reads this cell
                cells[kind] = content.decode(encoding, "surrogateescape")
        except TooDeep as error:
            fault = Reject(line, "too_large", f"{member.name}: {error}")
        except (ValueError, TypeError):
            fault = Reject(line, "malformed", f"{member.name} is not UTF-8 {kind}")
            break
    return Sample(line, cells | {"path": key}, fault or sound)
