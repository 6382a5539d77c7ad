"""What a Python caller gives and gets: tables in memory, results, callbacks and loaded models."""
