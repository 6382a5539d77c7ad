"""Weights on storage: checkpoints that any layout of workers loads, and the saved model."""
