"""The worker's side of a run: the loop, the step and the engine. It knows nothing of Ray."""
