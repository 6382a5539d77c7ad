"""Sweeps: Ray Tune drives training runs, and picks the best."""
