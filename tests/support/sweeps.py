"""A sampler run to its end, with no training."""

import json
from dataclasses import asdict

from whisper_ray.config import flatten, load_config
from whisper_ray.tuning.sampler import Sampler
from whisper_ray.tuning.sweep_state import SweepState, Trial


def draw_all(space, method, folder, most=100):
    """Each trial's settings, as they come back from `sweep.json`."""
    state = SweepState(folder, {})
    sampler = Sampler(space, method, 0, flatten(load_config().model_dump()), "chrf", "loss")
    while len(state.trials) < most and (settings := sampler.next(state)) is not None:
        trial = Trial(len(state.trials), settings, status="finished", metrics={"chrf": 1.0})
        state.trials.append(Trial(**json.loads(json.dumps(asdict(trial)))))
    return state
