"""The faster decoder, for the files whose header gives their true length."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import soundfile

from whisper_ray.audio import mp3
from whisper_ray.audio.blocks import Block, UndecodableError

_BLOCK_FRAMES, _BLOCK_SAMPLES = 2**20, 2**23


def open_sound(file: BinaryIO) -> soundfile.SoundFile | None:
    """None for what libsndfile cannot read, or does not know the length of."""
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.SoundFileError:
        return None
    has_length = 0 < sound.frames < 2**40  # streamed files leave it at zero or at its maximum
    position, is_mp3 = file.tell(), sound.format == "MP3"
    if has_length and (not is_mp3 or mp3.is_true_length(file, sound.frames, sound.samplerate)):
        file.seek(position)  # where libsndfile left it
        return sound
    sound.close()
    return None


def read_blocks(sound: soundfile.SoundFile, begin: float, end: float) -> Iterator[Block]:
    rate, most = sound.samplerate, min(_BLOCK_FRAMES, _BLOCK_SAMPLES // sound.channels)
    # On a whole second, where a frame of any rate falls on one of 16 kHz.
    at, last = min(int(begin) * rate, sound.frames), min(end * rate, sound.frames)
    try:
        if at != sound.tell():
            sound.seek(at)
        while at < last:
            count = math.ceil(min(most, last - at))
            if not len(channels := sound.read(count, dtype="float32", always_2d=True)):
                return
            yield Block(channels, rate, at)
            at += len(channels)
    except soundfile.SoundFileError as error:
        raise UndecodableError(str(error)) from error
