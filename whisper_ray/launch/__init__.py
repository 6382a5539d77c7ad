"""The driver's side of a run: worker groups on Ray Train, their supervision, and recovery."""
