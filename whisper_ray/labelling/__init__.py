"""Turns recordings into a manifest, and finds the rows of a corpus whose transcript is wrong."""
