"""What `train` and `tune` make of a corpus before they start, and keep in their folder."""

from whisper_ray.commands.label import align_long_rows
from whisper_ray.commands.queries import generate_queries
from whisper_ray.config import Config, load_config
from whisper_ray.job.inputs import Preparation
from whisper_ray.locations import Location
from whisper_ray.storage.label_folder import PREPARED

PREPARATION = Preparation(align_long_rows, generate_queries)


def preparing_in(config: Config, folder: Location) -> Config:
    return load_config(config, {"data.prepared": str(folder / PREPARED)})
