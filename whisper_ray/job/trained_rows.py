"""`trained.npy`: what a run was trained on, so that no later score comes from those rows."""

import io

import numpy as np

from whisper_ray.data import overlap
from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import locate
from whisper_ray.storage import RunFolder


def write_trained_rows(run: RunFolder, spans: np.ndarray) -> None:
    np.save(content := io.BytesIO(), spans)
    run.files.write(run.trained.name, content.getvalue())


def read_trained_rows(run: RunFolder | None) -> np.ndarray:
    """There are none for a model that is not in its run's folder."""
    if not run or not run.trained.is_file():
        return np.zeros(0, overlap.SPAN)
    try:
        return np.asarray(np.load(io.BytesIO(run.trained.read_bytes())).astype(overlap.SPAN))
    except (ValueError, TypeError, EOFError, MemoryError) as error:
        raise UserError(f"{run.trained} is damaged ({error}). Restore it, or remove it.") from None


def run_of(model: ModelFiles) -> RunFolder | None:
    """The run whose `model/` this is."""
    run = RunFolder((folder := locate(model.name)).parent)
    return run if not model.commit and folder == run.model and run.record.is_file() else None
