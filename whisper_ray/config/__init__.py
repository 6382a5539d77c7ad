"""One config for every verb: `schema` says what it holds, `sources` where it comes from."""

from whisper_ray.config.data import AugmentConfig, DataConfig
from whisper_ray.config.schema import Config, HardwareConfig, SpeechConfig, TrainConfig
from whisper_ray.config.sources import ConfigSource, flatten, load_config
