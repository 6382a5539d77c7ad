"""What whisper-ray stores: who owns each file, a run's folder, and JSON."""

from whisper_ray.storage.json_files import (
    Journal,
    json_document,
    json_lines,
    read_json,
    read_json_lines,
    to_json,
    write_json,
    write_json_lines,
)
from whisper_ray.storage.ownership import OwnedFolder, require_apart
from whisper_ray.storage.run_folder import RUN_FORMAT, RunFolder
