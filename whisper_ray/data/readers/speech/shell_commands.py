"""Kaldi's `wav.scp`, and Lhotse after it, may hold shell commands. None is ever run.

A command that only decodes one file means that file. Rates and sample formats are ours to change.
"""

import posixpath
import re
import shlex

from whisper_ray.data.rows import Clip, Reject

_LONGEST_COMMAND = 8192  # characters
_FILE = r"(?P<file>(?!-)[^\0]+)"
_SOX_FORMAT = r"(?:(?:-[trbe]|--(?:type|rate|bits|encoding))\0?[\w.-]+\0|-c\0?1\0|-[qRD]\0)*"
_FFMPEG_FORMAT = (
    r"(?:-(?:v|loglevel|ar|ab|f|acodec|c:a|sample_fmt)\0\w+\0|-ac\x001\0"
    r"|-(?:y|vn|nostdin|hide_banner)\0)*"
)
# The words of each command, each followed by a NUL.
_DECODERS = {
    "cat": rf"{_FILE}\0",
    "flac": rf"(?:(?:-[cdsf]+|--(?:decode|stdout|silent|totally-silent))\0)+{_FILE}\0",
    "sph2pipe": rf"(?:-f\0\w+\0|-p\0|-c\0(?P<channel>[12])\0)*{_FILE}\0",
    "sox": rf"(?:-t\0?\w+\0|-[qRD]\0)*{_FILE}\0{_SOX_FORMAT}-\0"
    r"(?:remix\0(?P<channel>[1-9]\d?)\0|rate\0[\dk.]+\0|channels\x001\0)*",
    "ffmpeg": rf"{_FFMPEG_FORMAT}-i\0{_FILE}\0{_FFMPEG_FORMAT}(?:-|pipe:1?)\0",
}


def decoded_file(command: str) -> tuple[str, int | None] | None:
    """The file, and the one channel that is taken, from 0. None if the command does more."""
    command = command.strip().removesuffix("|")
    if len(command) > _LONGEST_COMMAND:
        return None
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return None
    pattern = _DECODERS.get(posixpath.basename(program))
    if not pattern or re.search(r"[|;&<>`$]", command):
        return None
    if not (found := re.fullmatch(pattern, "".join(f"{word}\0" for word in words))):
        return None
    channel = found.groupdict().get("channel")
    return found["file"], int(channel) - 1 if channel else None


def from_command(clip: Clip, command: str) -> Clip | Reject:
    """Gives the clip the file and the channel that the command decodes."""
    if not (decoded := decoded_file(command)):
        shown = " ".join(command.split())[:120]
        return clip.reject(
            "command",
            f"its audio is made by a command, which is never run: {shown}",
            f"Only a plain {', '.join(_DECODERS)} of one file is read, as that file. "
            "Run the others yourself, and list the files that they write.",
        )
    clip.audio, channel = decoded
    clip.channel = clip.channel if channel is None else channel
    return clip
