"""Reads the lines of a text file as people save them: a BOM, UTF-16, any line ending, gzip."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

from whisper_ray.errors import UserError
from whisper_ray.locations import Location, seekable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_MARK_AND_END_OF_FILE = "\ufeff\x1a"  # left inside files that were joined, and by DOS tools
_GZIP = b"\x1f\x8b"
_ALWAYS_ALLOWED_BYTES = 2**24
_SUSPECT_EXPANSION = 20

PIECE = 2**20  # characters that are read at once
LONGEST_LINE = 2**24  # characters
LONGEST_ANNOTATION = 2**25  # characters of subtitles or a TextGrid, which are parsed whole
MOST_EXPANSION = 200  # of a gzip file. Tables reach about 30.


def read_lines(path: Location, encoding: str | None, newline: str | None = None) -> Iterator[str]:
    """Lines with their endings. A code page is never guessed: a wrong one garbles in silence."""
    with _as_text(path, encoding, newline) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{path}, line {number} is over {LONGEST_LINE:,} characters, which is the "
                    "limit. Put each row on a line of its own."
                )
            if not is_text(line):
                raise UserError(_explain(f"{path}, line {number}", file.encoding))
            yield line.lstrip(_MARK_AND_END_OF_FILE)


def read_pieces(path: Location, encoding: str | None) -> Iterator[str]:
    """For a file that is not read by lines."""
    with _as_text(path, encoding) as file:
        line = 1
        for piece in iter(partial(file.read, PIECE), ""):
            if not is_text(piece):
                line += next(n for n, text in enumerate(piece.split("\n")) if not is_text(text))
                raise UserError(_explain(f"{path}, line {line}", file.encoding))
            piece = piece.lstrip(_MARK_AND_END_OF_FILE) if line == 1 else piece
            line += piece.count("\n")
            yield piece.rstrip(_MARK_AND_END_OF_FILE) if len(piece) < PIECE else piece


def read_text(path: Location, encoding: str | None, longest: int = LONGEST_LINE) -> str:
    text = "".join(islice(read_pieces(path, encoding), longest // PIECE + 1))
    if len(text) > longest:
        raise UserError(f"{path} is over {longest:,} characters, which is the limit. Split it.")
    return text


def first_text(path: Location, encoding: str | None) -> str:
    """How the file begins, after any white space."""
    with _as_text(path, encoding) as file:
        return file.read(2**16).lstrip(_MARK_AND_END_OF_FILE).lstrip()


def aligned_lines(file: Location, encoding: str | None) -> Iterator[str]:
    """As `wc -l` counts them, for that is how they were aligned: only a line feed ends one."""
    lines = read_lines(file, encoding, newline="\n")
    if len(start := list(islice(lines, 2))) == 1:  # unless the file has no other kind of ending
        start = start[0].split("\r")
    return (line.strip().replace("\r", " ") for line in chain(start, lines))


def paired_lines(
    first: Location, second: Location, encoding: str | None
) -> Iterator[tuple[str, str]]:
    """Of two files that must have equally many. Empty lines at the end of either do not count."""
    numbered = (enumerate(aligned_lines(file, encoding), 1) for file in (first, second))
    counts = [max((n for n, text in lines if text), default=0) for lines in numbered]
    if counts[0] != counts[1]:
        raise UserError(
            f"{first} has {counts[0]:,} lines and {second.name} has {counts[1]:,}, so they "
            "do not correspond. Give each pair one line in each file."
        )
    return zip(aligned_lines(first, encoding), aligned_lines(second, encoding), strict=False)


@contextmanager
def _as_text(
    path: Location, stated: str | None, newline: str | None = None
) -> Iterator[io.TextIOWrapper]:
    """In the encoding that its byte-order mark declares, else the stated one, else UTF-8."""
    encoding = stated or "utf-8"
    try:
        with seekable(path) as stored:
            is_packed = stored.peek(2).startswith(_GZIP)
            file = io.BufferedReader(_Unpacked(path, stored)) if is_packed else stored
            start = file.peek(4)
            encoding = next((name for mark, name in _MARKS if start.startswith(mark)), encoding)
            yield io.TextIOWrapper(file, encoding, "surrogateescape", newline)
    except UnicodeError:
        raise UserError(_explain(str(path), encoding)) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}. Check the path.") from None


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Location, stored: BinaryIO) -> None:
        self._path, self._stored, self._file = path, stored, gzip.GzipFile(fileobj=stored)
        self._is_checked = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._is_checked and self._file.tell() > _SUSPECT_EXPANSION * self._stored.tell():
            _refuse_excess_expansion(self._path)  # far quicker than parsing up to the limit
            self._is_checked = True
        return self._file.readinto(buffer)


def _refuse_excess_expansion(path: Location) -> None:
    with seekable(path) as stored, gzip.GzipFile(fileobj=stored) as file:
        while file.read(PIECE):
            if file.tell() > _ALWAYS_ALLOWED_BYTES + MOST_EXPANSION * stored.tell():
                raise UserError(
                    f"{path} unpacks to over {MOST_EXPANSION} times its size, which is the "
                    "limit. If it is what you meant, unpack it yourself."
                )


def is_text(text: str) -> bool:
    """False if it holds a NUL, or bytes that were not of its encoding."""
    try:
        return "\0" not in text and (text.isascii() or bool(text.encode()))
    except UnicodeEncodeError:
        return False


def _explain(where: str, encoding: str | None) -> str:
    return (
        f"{where}: this is not {encoding} text. Save the table as UTF-8, or name its encoding, "
        "as in data.encoding=cp1252 or utf-16-le. Export a workbook as CSV, and unpack an archive."
    )
