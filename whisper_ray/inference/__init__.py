"""Runs a model as it is, in this process or on Ray, for `evaluate` and `predict`."""
