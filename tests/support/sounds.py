"""Known sounds, in many containers and codecs."""

import io

import av
import numpy as np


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
