"""Reads and searches an open file of any size, a little at a time."""

import io
import re
from typing import Any, BinaryIO

_SEARCHED_BYTES = 2**16


def past_tags(file: BinaryIO, at: int, most: int = 8) -> int:
    """Where the ID3 and APE tags that begin at that byte end."""
    for _ in range(most):
        tag = read_at(file, at, 16)
        if tag.startswith(b"ID3"):
            at += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:10])))
        elif tag.startswith(b"APETAGEX"):
            at += 32 + int.from_bytes(tag[12:], "little")
        elif tag.startswith(b"TAG"):
            at += 128
        else:
            break
    return at


def find(file: BinaryIO, magic: bytes, pattern: bytes, at: int, end: int) -> int:
    """Where the pattern next occurs, or `end`. Its first bytes are far quicker to look for."""
    for start in range(at, end, _SEARCHED_BYTES):
        chunk = read_at(file, start, _SEARCHED_BYTES + 32)
        if magic in chunk and (found := re.search(pattern, chunk, re.DOTALL)):
            return min(start + found.start(), end)
    return end


def read_at(file: BinaryIO, at: int, count: int) -> bytes:
    return file.read(count) if file.seek(at) == at else b""


class InMemory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """A damaged header can point anywhere, and a decoder would print the error."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return self.tell()


class ByteRange(io.RawIOBase):
    """Some of a file's bytes, as a file."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._size, self._at = file, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._at)
        content = read_at(self._file, self._start + self._at, count) if count > 0 else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)
