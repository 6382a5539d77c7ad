"""Which files a reader may open, so that a change to any of them is noticed."""

from whisper_ray.data.readers import aligned, kaldi, lhotse, sidecars
from whisper_ray.data.readers.beir import beir_folder
from whisper_ray.data.readers.folders import is_pattern, matching
from whisper_ray.locations import Location


def files_read_with(path: Location) -> list[Location] | Location:
    """Audio aside: a list of files, or a folder of which any file may be read."""
    if is_pattern(path):
        return matching(path)
    if (folder := beir_folder(path) or path).is_dir():
        return folder
    beside = [path.parent / name for name in kaldi.FILES if path.name in kaldi.FILES]
    beside += sidecars.files_beside(path) or aligned.files_beside(path)
    return [path, lhotse.partner(path), *beside]
