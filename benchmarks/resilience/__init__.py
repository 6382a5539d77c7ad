"""Whether a run survives kills, outages and lost nodes."""
