import numpy as np
import pytest

from tests.support import demo_clips, task_for, write_rows, write_tone
from whisper_ray import audio
from whisper_ray.config import AugmentConfig, load_config
from whisper_ray.errors import UserError
from whisper_ray.job.specs import task_of, task_spec
from whisper_ray.tasks.speech.augment import Augmenter


def augmented(sound, seed, **settings):
    augmenter = Augmenter.of(AugmentConfig(**settings))
    (clip,) = augmenter.draw([{"length": len(sound)}], 480_000, np.random.RandomState(seed))
    return augmenter.apply(sound, clip), clip


@pytest.fixture
def tone(tmp_path):
    return audio.load(str(write_tone(tmp_path / "tone.wav", 2)))


@pytest.mark.parametrize("seed", range(3))
def test_each_change_is_of_the_stated_size(tone, seed, tmp_path):
    faster, clip = augmented(tone, seed, speed=0.2)
    speed = len(tone) / clip["length"]
    assert abs(len(faster) - clip["length"]) <= 1 and 0.8 <= speed <= 1.2 and speed != 1
    pitch = np.abs(np.fft.rfft(faster)).argmax() * 16_000 / len(faster)
    assert pitch == pytest.approx(440 * speed, abs=1)
    assert 0 < abs(20 * np.log10(augmented(tone, seed, gain_db=6)[0].std() / tone.std())) <= 6
    write_tone(tmp_path / "noise/hum.flac", 0.5)
    for folder in (None, str(tmp_path / "noise")):
        noise = augmented(tone, seed, noise=1, snr_db=5, noise_folder=folder)[0] - tone
        assert 5 <= 10 * np.log10(np.mean(tone**2) / np.mean(noise**2)) <= 25


def test_a_task_with_other_settings_does_not_read_its_noises_again(whisper, tmp_path):
    hum = write_tone(tmp_path / "noise/hum.flac", 0.5)
    config = load_config({"model": whisper}, {"augment": {"noise": 1, "noise_folder": hum.parent}})
    task = task_of(config)
    hum.unlink()
    assert (
        task.with_spec(task_spec(load_config(config, "speech.crop=true"))).spec.speech.crop is True
    )
    with pytest.raises(UserError, match="holds no audio"):
        task.with_spec(task_spec(load_config(config, "augment.noise=0.5")))


def test_a_slowed_clip_still_fits_its_window():
    augmenter, clips = Augmenter.of(AugmentConfig(speed=0.5)), [{"length": 479_000}] * 20
    assert (
        max(c["length"] for c in augmenter.draw(clips, 480_000, np.random.RandomState(0)))
        == 480_000
    )


def test_it_repeats_under_the_seed_and_leaves_evaluation_alone(whisper, tmp_path):
    everything = {
        "speed": 0.1,
        "gain_db": 6,
        "noise": 0.5,
        "time_masks": 0.2,
        "frequency_masks": 0.2,
    }
    plain, task = (
        task_for(whisper, "data.language=en", "skills.keep=false", {"augment": a})
        for a in (None, everything)
    )
    clips = task.index(write_rows(tmp_path / "a.jsonl", demo_clips(3)), "train").examples(range(3))
    first, again, other = (
        task.encode(task.arrange(clips, np.random.RandomState(seed))).inputs["input_features"]
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert 0.2 < np.mean(first[0, :, :600] == 0) < 0.5 and (first[0, :, 2000:] != 0).all()
    ours, theirs = (
        t.encode_for_evaluation(clips)[0].inputs["input_features"] for t in (task, plain)
    )
    assert np.array_equal(ours, theirs)
