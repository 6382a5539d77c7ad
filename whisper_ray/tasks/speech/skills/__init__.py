"""What tuning would make Whisper forget: how training keeps it, and how a run shows that."""
