"""Turns any corpus into rows. `registry.py` lists the formats, and `base.py` defines a reader."""
