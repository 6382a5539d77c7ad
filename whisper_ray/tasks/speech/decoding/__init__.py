"""From a recording of any length to its timed text."""
