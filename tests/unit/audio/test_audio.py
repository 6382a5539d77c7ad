import errno
import io
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tests.support import write_tone
from tests.support.sounds import encode, tone
from whisper_ray import audio, locations
from whisper_ray.audio import reader
from whisper_ray.errors import RunError


def assert_is_tone(path, seconds):
    sound = audio.load(str(path))
    assert len(sound) / 16_000 == pytest.approx(seconds, abs=0.15)
    assert abs(audio.count_samples(str(path)) - len(sound)) < 1600
    assert np.abs(np.fft.rfft(sound)).argmax() * 16_000 / len(sound) == pytest.approx(440, abs=2)


@pytest.mark.parametrize(("kind", "rate"), [("WAV", 8000), ("FLAC", 44_100), ("MP3", 48_000)])
def test_content_and_not_the_name_tells_the_format(tmp_path, kind, rate):
    assert_is_tone(write_tone(tmp_path / "a.ogg", 2, rate, format=kind), 2)


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("webm", "libopus")])
def test_what_libsndfile_cannot_read(tmp_path, container, codec):
    (tmp_path / "a").write_bytes(encode(tone(2), container, codec, 48_000))
    assert_is_tone(tmp_path / "a", 2)


@pytest.mark.parametrize("bit_rates", [(64, 64), (320, 32), (32, 320)])
def test_an_mp3_with_no_stated_length_is_read_whole(tmp_path, bit_rates):
    options = {"write_xing": "0", "id3v2_version": "0"}
    parts = [encode(tone(2), "mp3", "mp3", 48_000, 1000 * rate, **options) for rate in bit_rates]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    assert_is_tone(tmp_path / "a.mp3", 4)


def test_speech_in_the_right_channel_alone_is_heard(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([0 * tone(1), tone(1)], axis=1), 48_000)
    assert_is_tone(tmp_path / "a.wav", 1)


def test_an_io_error_is_retried_and_never_taken_for_bad_audio(tmp_path, monkeypatch):
    path, read, failures = str(write_tone(tmp_path / "a.wav")), Path.read_bytes, [1, 1]

    def flaky(self):
        if failures and failures.pop():
            raise OSError(errno.EIO, "Input/output error")
        return read(self)

    monkeypatch.setattr(locations, "RETRY_DELAYS_S", (0, 0))
    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert len(audio.load(path)) == 16_000
    failures[:] = [1, 1, 1]
    with pytest.raises(RunError, match="in 3 tries: Input/output error"):
        audio.load(path)


@pytest.mark.parametrize(
    ("container", "codec"), [("flac", "flac"), ("mp3", "mp3"), ("webm", "libopus"), ("mp4", "aac")]
)
def test_a_part_is_reached_by_seeking_and_is_in_its_place(tmp_path, monkeypatch, container, codec):
    time = np.arange(120 * 48_000) / 48_000
    sweep = 0.5 * np.sin(2 * np.pi * (100 * time + time**2))
    (tmp_path / "a").write_bytes(encode(sweep, container, codec, 48_000, 32_000))
    whole, start = audio.load(str(tmp_path / "a")), 100 * 16_000 + 77
    decoded, resample = [], reader.at_16_khz
    monkeypatch.setattr(reader, "at_16_khz", lambda b: decoded.extend(b) or resample(b))
    part = audio.read_part(str(tmp_path / "a"), audio.ORDINARY, start, 16_000).intact()
    assert np.corrcoef(part, whole[start : start + 16_000])[0, 1] > 0.6  # within half a millisecond
    assert 0 < sum(len(block.channels) for block in decoded) < 3 * 48_000


def test_a_browsers_recording_has_no_stated_length(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(tone(2), "webm", "libopus", 48_000, live="1"))
    assert av.open(str(tmp_path / "a.wav")).duration is None
    assert_is_tone(tmp_path / "a.wav", 2)
    assert len(audio.load_part(str(tmp_path / "a.wav"), 20_000, 8000)) == 8000


def test_an_outage_in_mid_file_is_not_taken_for_its_end(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() > 20_000:
                raise OSError(errno.EIO, "Input/output error")
            return super().readinto(buffer)

    content = write_tone(tmp_path / "a.flac", 9).read_bytes()
    monkeypatch.setattr(locations, "RETRY_DELAYS_S", ())
    monkeypatch.setattr(Path, "open", lambda *_: Failing(content))
    with pytest.raises(RunError, match="Input/output error"):
        audio.load_part(str(tmp_path / "a.flac"), 100_000, 16_000)
