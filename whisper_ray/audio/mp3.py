"""Walks an mp3's frames. It has no index and no checksum, so nothing else shows damage."""

import re
from typing import BinaryIO

from whisper_ray.audio.blocks import Fault
from whisper_ray.audio.files import past_tags, read_at

_XING = re.compile(rb"(?s)(?:Xing|Info)...(.)(....)")  # its flags, and the count of frames
_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KBITS_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATES = (44_100, 48_000, 32_000, 0)
_SPARE_FRAMES = 4  # encoders count differently
_WALKED_BYTES = 2**20


def is_frame(head: bytes) -> bool:
    return len(head) >= 4 and head[0] == 0xFF and head[1] & 0xE6 == 0xE2


def fault_of(file: BinaryIO, at: int, end: int) -> Fault:
    """It has none if frames of one rate and channel count run to its stated end."""
    xing, sizes, frames = _XING.search(read_at(file, at, 64)), dict[bytes, int](), 0
    while at + 4 <= end:
        chunk, walked = read_at(file, at, _WALKED_BYTES), 0
        while size := sizes.get(head := chunk[walked : walked + 4]) or _learn(head, sizes):
            walked, frames = walked + size, frames + 1
        if (following := past_tags(file, at + walked)) == at:
            return "in doubt"
        at = following
    kinds = {(head[1] & 0x18, head[2] & 0x0C, head[3] >= 0xC0) for head in sizes}
    if xing and not xing[1][0] & 1:  # it states no count
        return "in doubt"
    stated = int.from_bytes(xing[2]) if xing else frames
    return "longer" if len(kinds) > 1 or frames > stated + _SPARE_FRAMES else ""


def is_true_length(file: BinaryIO, samples: int, rate: int) -> bool:
    """An mp3 states its length only in a Xing or Info frame.

    Without one, libsndfile guesses from the first frame's bit rate, and stops reading there. The
    guess holds if that frame's header occurs about as often as the guess has frames. The check has
    to stay: a variable bit rate would lose words in silence, and FFmpeg is slower for all others.
    """
    start = read_at(file, past_tags(file, 0, most=1), 64)
    if b"Xing" in start or b"Info" in start:
        return True
    if len(start) < 3 or samples > 600 * rate:  # too long to count each time
        return False
    frames = start + file.read()
    padded_or_not = (start[:2] + bytes([start[2] & ~2 | bit]) for bit in (0, 2))
    counted = sum(map(frames.count, padded_or_not)) * (1152 if rate > 24_000 else 576)
    return samples - counted < 0.05 * rate


def _learn(head: bytes, sizes: dict[bytes, int]) -> int:
    """The bytes in the frame with that header, or zero if it is none."""
    if not is_frame(head):
        return 0
    version = head[1] >> 3 & 3
    rate = _RATES[head[2] >> 2 & 3] // (4, 4, 2, 1)[version]
    kbits = _KBITS[head[2] >> 4] * 2 if version == 3 else _KBITS_MPEG_2[head[2] >> 4]
    sizes[head] = rate and kbits and 72_000 * kbits // rate + (head[2] >> 1 & 1)
    return sizes[head]
