"""Known sounds, in many containers and codecs."""

import io
from functools import cache

import av
import numpy as np
import soundfile

from tests.support import write_rows


def encode(sound, container, codec, rate, bit_rate=64_000, **options):
    file = io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate = rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def tone(seconds, rate=48_000):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate) / rate)


RATE = 16_000
BARE = {"write_xing": "0", "id3v2_version": "0"}


def sweep(seconds, rate=RATE, lowest=200):
    """No two moments of it are alike."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (lowest * time + 10 * time**2))


def written(sound, rate=RATE, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), sound, rate, subtype, format=kind)
    return file.getvalue()


def muxed(container, codec, *tracks, rate=48_000, default=None, **options):
    """Each track is a layout, and its channels."""
    with av.open(file := io.BytesIO(), "w", container, options=options) as output:
        streams = [output.add_stream(codec, rate, layout=layout) for layout, _ in tracks]
        for number, stream in enumerate(streams):
            stream.bit_rate = 64_000
            stream.disposition = av.stream.Disposition.default.value * (number == default)
        for stream, (layout, channels) in zip(streams, tracks, strict=True):
            samples = np.float32(channels).T.reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def saved(folder, content, name="a"):
    (folder / name).write_bytes(content)
    return str(folder / name)


def corpus(folder, *rows):
    return write_rows(folder / "rows.jsonl", [{"text": "x"} | row for row in rows])


def zeroed(content, count=600):
    middle = len(content) // 2
    return content[:middle] + bytes(count) + content[middle + count :]


def with_picture(content):
    picture = np.random.RandomState(0).bytes(2**14) + b"\xff\xfb\x90\xc4"
    return b"ID3\3\0\0\0\1\0\4" + picture + content


ENCODERS = {
    "mp3": lambda s, rate: encode(s, "mp3", "mp3", rate),
    "bare mp3": lambda s, rate: encode(s, "mp3", "mp3", rate, **BARE),
    "mp3 with a picture": lambda s, rate: with_picture(encode(s, "mp3", "mp3", rate, **BARE)),
    "aac": lambda s, rate: encode(s, "adts", "aac", rate),
    "m4a": lambda s, rate: encode(s, "mp4", "aac", rate),
    "opus": lambda s, rate: written(s, rate, "OGG", "OPUS"),
    "vorbis": lambda s, rate: written(s, rate, "OGG", "VORBIS"),
    "wav": written,
    "flac": lambda s, rate: written(s, rate, "FLAC"),
    "aiff": lambda s, rate: written(s, rate, "AIFF"),
    "mka": lambda s, rate: muxed("matroska", "flac", ("mono", [s]), rate=rate),
}


@cache
def recording(kind):
    """With a hiss, or a codec would fit all of it in one page."""
    return ENCODERS[kind](sweep(8) + np.random.RandomState(0).normal(0, 0.01, 8 * RATE), RATE)
