"""Records runs in MLflow, from a thread. A store that is slow or down never holds up a run."""

from whisper_ray.tracking.address import require_own_store, tracking_uri
from whisper_ray.tracking.store import Address, StoredRun
from whisper_ray.tracking.tracker import Tracker, require_store
