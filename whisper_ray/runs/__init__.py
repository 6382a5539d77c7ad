"""A run's record: its identity, its lock, its events, and what is written and published of them."""
