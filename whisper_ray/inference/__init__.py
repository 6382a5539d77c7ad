"""The verbs that use a model as it is: `evaluate` and `predict`."""
