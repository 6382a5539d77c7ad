"""The features against those of transformers."""

import numpy as np
import pytest
from transformers import WhisperFeatureExtractor

from tests.support import demo_clips
from whisper_ray import audio
from whisper_ray.audio.mel import log_mel


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("samples", [0, 1, 40_001, 479_900, 480_000])
def test_log_mel_is_that_of_transformers(bins, samples):
    sound = np.resize(audio.load(demo_clips(1)[0]["path"])[5000:], samples)
    expected = WhisperFeatureExtractor(bins)(sound, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(log_mel(sound, bins, 3000), expected, atol=1e-3)
