"""Finds, from a file's bytes, what a decoder would pass over in silence.

That is a second file joined to the first, a header that states the wrong length, or damage.
"""

import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from whisper_ray.audio import mp3
from whisper_ray.audio.blocks import Fault, UndecodableError
from whisper_ray.audio.files import ByteRange, find, past_tags, read_at

MOST_PARTS = 10_000

# How files begin. FFmpeg itself reads on through joined MP3, AAC and MPEG-TS.
_SIGNATURES = {
    b"RIFF": rb"RIFF....WAVE",
    b"FORM": rb"FORM....AIF[FC]",
    b"fLaC": rb"fLaC[\x00\x80]\x00\x00\x22",
    b"\x1aE\xdf\xa3": rb"\x1aE\xdf\xa3.{1,8}B\x86\x81\x01",  # Matroska and WebM
    b"caff": rb"caff\x00\x01\x00\x00desc",
    b"NIST": rb"NIST_1A\n",
    b".snd": rb"\.snd\x00\x00\x00",
}
_FLAC_FRAME = re.compile(rb"(?s)\xff\xf8..([\x00-\x7f]|[\xc2-\xf4][\x80-\xbf]{1,3})")  # its number
_MOST_CHUNKS = 1000
_UNKNOWN_SIZE = 0x7F000000  # and above: what programs state when they write to a pipe
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Part(NamedTuple):
    """One of the files that were joined. Most often it is the only one."""

    start: int = 0
    end: int | None = None  # None: the only one
    fault: Fault = ""

    def of(self, file: BinaryIO) -> Any:
        if self.end is None:
            return file
        return io.BufferedReader(ByteRange(file, self.start, self.end))


def parts_of(file: BinaryIO) -> list[Part]:
    size, head = file.seek(0, io.SEEK_END), read_at(file, first := past_tags(file, 0), 12)
    if head.startswith(b"OggS\x00\x02"):
        found = _ogg_starts(file, first, size)
    else:
        found = ((start, "") for start in _starts(file, head, first, size))
    starts = list(islice(found, MOST_PARTS + 1))
    if len(starts) > MOST_PARTS:
        raise UndecodableError(f"it joins over {MOST_PARTS:,} files, which is the limit")
    parts = [
        Part(start, end, fault or _fault_of(file, start, end))
        for (start, fault), (end, _) in pairwise([*starts, (size, "")])
    ]
    return parts if parts[1:] else [Part(fault=parts[0].fault)]


def _starts(file: BinaryIO, head: bytes, at: int, size: int) -> Iterator[int]:
    yield at
    if head[4:8] == b"ftyp":  # MP4, which is a row of boxes
        while len(box := read_at(file, at, 16)) == 16:
            length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
            if length < 8 or (at := at + length) >= size:
                return
            if read_at(file, at + 4, 4) == b"ftyp":
                yield at
    elif (magic := head[:4]) in _SIGNATURES:
        stated = 8 + int.from_bytes(head[4:8], "little" if magic == b"RIFF" else "big")
        if magic not in (b"RIFF", b"FORM") or stated != size:
            while (at := find(file, magic, _SIGNATURES[magic], at + 1, size)) < size:
                yield at


def _ogg_starts(file: BinaryIO, at: int, size: int) -> Iterator[tuple[int, Fault]]:
    fault: Fault = ""
    start, has_begun, has_ended, numbers = at, False, 0, dict[bytes, int]()
    while at < size:
        if page := _ogg_page(file, at):
            track, number = page[14:18], int.from_bytes(page[18:22], "little")
            if numbers.get(track, number - 1) != number - 1:
                fault = "damaged"
            if any(page[6:14]) or track in numbers:  # a broadcast is joined at any page
                numbers[track] = number
            at, has_begun, has_ended = at + len(page), has_begun or not page[5] & 2, page[5] & 4
        else:
            following = find(file, b"OggS", rb"OggS\x00\x02", at + 1, size)
            is_last = find(file, b"OggS", rb"OggS\x00", at + 1, following) >= following
            fault = "damaged" if not is_last else fault or ("" if has_ended else "cut short")
            at, has_begun = following, True
        if has_begun and (at >= size or read_at(file, at, 6) == b"OggS\x00\x02"):
            yield start, fault
            start, fault, has_begun, numbers = at, "", False, {}
    if start < size:
        yield start, ""


def _ogg_page(file: BinaryIO, at: int) -> bytes | None:
    """None unless its checksum holds. That is zlib's, with the bits of each byte reversed."""
    if len(head := read_at(file, at, 27)) < 27 or not head.startswith(b"OggS"):
        return None
    lengths = file.read(head[26])
    page = head[:22] + bytes(4) + head[26:] + lengths + file.read(sum(lengths))
    checksum = zlib.crc32(page.translate(_REVERSED_BITS), 2**32 - 1) ^ 2**32 - 1
    return page if checksum.to_bytes(4).translate(_REVERSED_BITS) == head[22:26] else None


def _fault_of(file: BinaryIO, start: int, end: int) -> Fault:
    head = read_at(file, start, 64)
    if head.startswith((b"RIFF", b"FORM")):
        return _chunks_fault(file, start + 12, end, "little" if head[0] == ord("R") else "big")
    if head.startswith(b"fLaC"):
        return _flac_fault(file, head, start, end)
    return mp3.fault_of(file, start, end) if mp3.is_frame(head) else ""


def _chunks_fault(file: BinaryIO, at: int, end: int, order: Literal["little", "big"]) -> Fault:
    """Of a WAV or an AIFF."""
    slack = 4096  # bytes: a tenth of a second, if the header says how much that is
    is_16_bit = False
    for _ in range(_MOST_CHUNKS):
        if at >= end or len(chunk := read_at(file, at, 24)) < 8:
            break
        at, stated = at + 8, int.from_bytes(chunk[4:8], order)
        if chunk.startswith(b"fmt "):
            slack = max(int.from_bytes(chunk[16:20], order) // 10, 2)
            is_16_bit = chunk[22:23] == b"\x10"
        elif chunk.startswith((b"data", b"SSND")):
            if end - at + slack < stated < min(_UNKNOWN_SIZE, 100 * (end - at)):
                return "cut short"
            has_more = order == "little" and 0 < stated < end - at - slack
            return "longer" if has_more and _is_sound(file, at + stated, end, is_16_bit) else ""
        at += stated + stated % 2
    return ""


def _is_sound(file: BinaryIO, at: int, end: int, is_16_bit: bool) -> bool:
    """Whether what follows a WAV's stated samples is more of them: no chunk, tag or padding."""
    rest = read_at(file, at, min(end - at, 2**20))
    if re.match(rb"\x00?(ID3|TAG|APETAGEX|LIST)", rest) or not rest.strip(b"\0"):
        return False
    chunk = re.match(rb"(?s)\x00?[ -~]{4}(....)", rest)
    if chunk and int.from_bytes(chunk[1], "little") <= end - at:
        return False
    level = np.abs(np.frombuffer(rest, "<i2", len(rest) // 2).astype(int)).mean()
    return not is_16_bit or bool(level < 2**13)  # other bytes are a noise at half of full scale


def _flac_fault(file: BinaryIO, head: bytes, start: int, end: int) -> Fault:
    """Frames are numbered, so the last ones tell whether the stated length is too short."""
    block, largest = int.from_bytes(head[10:12]), int.from_bytes(head[15:18])
    stated = int.from_bytes(head[21:26]) % 2**36
    at = max(start, end - 2 * (largest or 2**15))
    frames = _FLAC_FRAME.findall(read_at(file, at, end - at))
    numbers = {ord(frame.decode(errors="replace")[0]) for frame in frames}
    is_longer = any(number - 1 in numbers and number * block > stated for number in numbers)
    return "in doubt" if stated and is_longer else ""
