"""Files that are joined, damaged, out of phase or past a limit, built from known sounds."""

import io
import re
import struct

import av
import numpy as np
import pytest
import soundfile
import xxhash

from tests.support import DEMO, speech_index
from tests.support.sounds import (
    BARE,
    ENCODERS,
    RATE,
    corpus,
    encode,
    muxed,
    recording,
    saved,
    sweep,
    tone,
    with_picture,
    written,
    zeroed,
)
from whisper_ray import audio
from whisper_ray.config import AugmentConfig
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.tasks.speech.augment import Augmenter


def pitch(sound):
    return np.abs(np.fft.rfft(sound, RATE)).argmax()


def likeness(sound, other):
    return np.corrcoef(sound, other)[0, 1]


def note(hertz, rate):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(2 * rate) / rate)


def stereo(sound):
    return "stereo", [sound, sound]


def assert_holds_notes(folder, content, notes):
    path = saved(folder, content)
    whole = audio.load(path)
    assert len(whole) / RATE == pytest.approx(2 * len(notes), abs=0.15 * len(notes))
    assert audio.count_samples(path) == pytest.approx(len(whole), abs=RATE / 10)
    rows = [{"path": path, "start": 2 * at + 0.5, "end": 2 * at + 1.5} for at in range(len(notes))]
    segments = speech_index(corpus(folder, *rows)).examples(range(len(notes)))
    for hertz, segment in zip(notes, segments, strict=True):
        expected = whole[segment["start"] :][:RATE]
        assert pitch(expected) == pytest.approx(hertz, abs=2)
        assert likeness(load_sound(segment), expected) > 0.95
    assert likeness(audio.load_part(path, RATE, 2 * RATE), whole[RATE : 3 * RATE]) > 0.95


@pytest.mark.parametrize(
    ("kind", "rates"),
    [(kind, (24_000, 8000, RATE)) for kind in ENCODERS]
    + [(kind, (RATE,) * 3) for kind in ("mp3", "bare mp3", "opus", "vorbis")],
)
def test_joined_files_are_read_to_their_end(kind, rates, tmp_path):
    notes = (211, 307, 419)
    parts = (ENCODERS[kind](note(n, rate), rate) for n, rate in zip(notes, rates, strict=True))
    assert_holds_notes(tmp_path, b"".join(parts), notes)


def test_an_mp3_that_turns_from_mono_to_stereo_is_read_to_its_end(tmp_path):
    first = muxed("mp3", "mp3", ("mono", [note(211, 48_000)]), **BARE)
    second = muxed("mp3", "mp3", stereo(note(307, 48_000)), **BARE)
    assert_holds_notes(tmp_path, first + second, (211, 307))


def test_a_late_part_of_joined_mp3s_is_in_its_place(tmp_path):
    path = saved(tmp_path, encode(sweep(3), "mp3", "mp3", RATE) * 9)
    start = 25 * RATE + 77
    expected = audio.load(path)[start : start + RATE]
    np.testing.assert_allclose(audio.load_part(path, start, RATE), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "at", "stated"),
    [
        ("WAV", 40, struct.pack("<I", RATE)),
        ("WAV", 40, struct.pack("<I", 2**32 - 1)),
        ("FLAC", 22, struct.pack(">I", RATE)),
    ],
)
def test_a_header_that_states_the_wrong_length_is_not_believed(kind, at, stated, tmp_path):
    content = written(sweep(3), kind=kind)
    path = saved(tmp_path, content[:at] + stated + content[at + 4 :])
    assert audio.count_samples(path) == 3 * RATE
    np.testing.assert_allclose(audio.load(path), sweep(3), atol=1e-4)
    np.testing.assert_allclose(audio.load_part(path, 2 * RATE, RATE), sweep(3)[-RATE:], atol=1e-4)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "vorbis"])
@pytest.mark.parametrize(
    "tail",
    [bytes(9000), with_picture(b""), b"cue \0\x20\0\0" + b"\1" * 2**13, b"Not audio. " * 900],
    ids=["padding", "tag", "chunk", "text"],
)
def test_what_follows_the_sound_is_not_taken_for_it(kind, tail):
    content = ENCODERS[kind](sweep(1), RATE)
    np.testing.assert_array_equal(audio.decode(content + tail), audio.decode(content))


@pytest.mark.parametrize(("default", "hertz"), [(0, 211), (1, 307), (None, 419)])
def test_the_default_track_is_read_or_else_that_with_most_channels(default, hertz):
    first, second = (("mono", [note(hertz, RATE)]) for hertz in (211, 307))
    tracks = first, second, stereo(note(419, RATE))
    content = muxed("matroska", "flac", *tracks, rate=RATE, default=default)
    assert pitch(audio.decode(content)[:RATE]) == hertz


@pytest.mark.parametrize(("layout", "count"), [("5.1", 6), ("7.1", 8)])
def test_the_centre_of_surround_sound_is_heard(layout, count):
    channels = np.outer(np.arange(count) == 2, sweep(1))
    content = muxed("matroska", "flac", (layout, channels), rate=RATE)
    np.testing.assert_allclose(audio.decode(content), sweep(1) / count, atol=1e-4)


def test_a_tag_in_an_old_encoding_does_not_stop_the_sound():
    content = encode(tone(1), "webm", "libopus", 48_000).replace(b"Lavf", b"L\xe9vf")
    assert pitch(audio.decode(content)[:RATE]) == 440


def test_opus_whose_timestamps_skip_a_pause_keeps_its_times():
    with av.open(file := io.BytesIO(), "w", "ogg") as output:
        stream = output.add_stream("libopus", 48_000, layout="mono")
        for second, hertz, count in ((0, 211, 72_000), (3, 307, 96_000)):
            samples = np.float32(note(hertz, 48_000)[None, :count])
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate, frame.pts = 48_000, second * 48_000
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    sound = audio.decode(file.getvalue())
    assert len(sound) / RATE == pytest.approx(5, abs=0.05)
    assert pitch(sound[-RATE:]) == 307


@pytest.mark.parametrize("kind", ["opus", "vorbis"])
def test_the_loss_of_an_oggs_first_sound_is_seen(kind):
    content = recording(kind)
    at = [page.start() for page in re.finditer(b"OggS", content)][2] + 400
    sound, (loss,) = audio.read_bytes(content[:at] + bytes(99) + content[at + 99 :])
    assert loss.start == 0 < loss.end
    assert len(sound) / RATE == pytest.approx(8, abs=0.05)


@pytest.mark.parametrize("kind", ["mp3", "aac"])
def test_times_stay_right_after_a_long_stretch_of_damage(kind):
    content = recording(kind)
    sound, (loss,) = audio.read_bytes(zeroed(content, len(content) // 4))
    assert (loss.start, loss.end) == pytest.approx((4, 6), abs=0.3)
    assert len(sound) == pytest.approx(len(audio.decode(content)), abs=0.15 * RATE)


def test_segments_clear_of_the_damage_are_used_and_in_their_place(tmp_path):
    content = encode(sweep(8), "mp3", "mp3", RATE)
    path = saved(tmp_path, zeroed(content, 6000))
    rows = [{"path": path, "start": start, "end": start + 1} for start in (4, 6)]
    spoilt, clear = speech_index(corpus(tmp_path, *rows)).examples([0, 1])
    assert likeness(load_sound(clear), sweep(8)[6 * RATE : 7 * RATE]) > 0.99
    with pytest.raises(audio.UndecodableError, match="damaged at"):
        load_sound(spoilt)


@pytest.fixture(scope="module")
def speech():
    return np.resize(soundfile.read(DEMO / "clips/train-001.opus", dtype="float32")[0], 40 * RATE)


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.7, 0), (1, 0.1)])
def test_stereo_in_opposite_phase_gives_the_speech(gain, noise, speech, tmp_path):
    speech = np.concatenate([np.zeros(31 * RATE), speech[: 9 * RATE]])
    hiss = np.random.RandomState(0).normal(0, noise * speech[31 * RATE :].std(), len(speech))
    path = saved(tmp_path, written(np.stack([speech, hiss - gain * speech], 1), subtype="FLOAT"))
    whole = audio.load(path)
    np.testing.assert_allclose(
        whole[31 * RATE :],
        ((1 + gain) * speech - hiss)[31 * RATE :] / 2,
        atol=4 * hiss.std() + 1e-6,
    )
    start = 29 * RATE + 77
    np.testing.assert_array_equal(audio.load_part(path, start, 5 * RATE), whole[start:][: 5 * RATE])


@pytest.mark.parametrize(
    "right",
    [lambda s: s[::-1], lambda s: -0.05 * s, *(lambda s, by=by: np.roll(s, by) for by in (30, 60))],
    ids=["another voice", "inverted crosstalk", "2 ms later", "4 ms later"],
)
def test_ordinary_stereo_is_the_mean_of_its_channels(right, speech, tmp_path):
    channels = np.stack([speech, right(speech)], 1)
    path, mean = saved(tmp_path, written(channels, subtype="FLOAT")), channels.mean(axis=1)
    np.testing.assert_array_equal(audio.load(path), mean)
    np.testing.assert_array_equal(audio.load_part(path, 77, 35 * RATE), mean[77:][: 35 * RATE])


def silence(seconds, rate, is_stated=True):
    """As FLAC, in a few bytes."""
    content = written(np.zeros(seconds * rate, np.int16), rate, "FLAC")
    return content if is_stated else content[:22] + bytes(4) + content[26:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: written(np.zeros(900), 1), "sample rate is 1 Hz"),
        (lambda: written(np.zeros(900), 2**30), "sample rate is 1,073,741,824 Hz"),
        (lambda: encode(np.zeros(900), "matroska", "pcm_s16le", 2), "sample rate is 2 Hz"),
        (lambda: written(np.zeros((9, 1000))), "has 1,000 channels"),
        (lambda: silence(1900, 1000), "limit for a file of"),
        (lambda: silence(1900, 1000, is_stated=False), "limit for a file of"),
        (lambda: silence(1000, 1000) * 2, "limit for a file of"),
        (lambda: written(np.zeros(9)) * 10_001, "joins over 10,000 files"),
    ],
)
def test_audio_past_a_limit_is_refused(make, message, tmp_path):
    path = saved(tmp_path, make())
    (reject,) = speech_index(corpus(tmp_path, {"path": path})).rejects
    assert message in reject.detail
    with pytest.raises(audio.UndecodableError, match=message):
        audio.load(path)


@pytest.mark.parametrize("held_bytes", [2**24, 2**10], ids=["held", "streamed"])
def test_a_clip_has_the_digest_of_its_file_wherever_it_is_kept(held_bytes, tmp_path, monkeypatch):
    import pyarrow.parquet

    monkeypatch.setattr(audio, "CHUNK_BYTES", held_bytes)
    path = saved(tmp_path, content := written(sweep(2)))
    table = pyarrow.table({"audio": [{"bytes": content, "path": "b.wav"}], "text": ["x"]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    loose = corpus(tmp_path, {"path": path}, {"path": path, "start": 0.5, "end": 1})
    digests = [speech_index(each).column("digest") for each in (loose, tmp_path / "a.parquet")]
    expected = xxhash.xxh3_64_intdigest(content)
    assert np.concatenate(digests).view(np.uint64).tolist() == [expected] * 3
    assert audio.digest_of(path) % 2**64 == expected


def test_the_noises_digest_follows_their_content_and_not_their_folder(tmp_path):
    def digest(name, lowest):
        (folder := tmp_path / name).mkdir()
        saved(folder, written(sweep(1, lowest=lowest)), "noise.wav")
        return Augmenter.of(AugmentConfig(noise=0.5, noise_folder=str(folder))).digest

    assert digest("a", 200) == digest("b", 200) != digest("c", 300)
